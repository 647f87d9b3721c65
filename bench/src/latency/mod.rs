//! From a commit to its handler, at a steady rate.

mod obix;
mod ours;
mod timeline;

use anyhow::Result;

use self::timeline::Timeline;
use crate::{
    effects,
    harness::{Contest, Database, Server, Target::AtMost, Template},
    options::Options,
    peer,
};

pub(crate) async fn measure(server: &Server, options: &Options) -> Result<()> {
    let empty = &server.empty(&[effects::TABLE]);
    let obix_tables = &server.template(&[effects::TABLE], peer::migrate);
    let partitions = options.workload.partitions;

    let mut contest = Contest::new("Latency: commit to handler", timeline::COLUMNS);
    let obix = contest.enter("obix", || timed(obix_tables, options, obix::run));
    let local = contest.enter("omnibox, local transport", || timed(empty, options, ours::local));
    let kafka = contest.enter("omnibox, through Kafka", || {
        timed(empty, options, async move |db, timeline| ours::through_kafka(db, timeline, partitions).await)
    });
    contest.compare(local, obix, Some(AtMost(0.5)));
    contest.compare(kafka, obix, None);
    contest.run(options.repeats, &options.only).await
}

async fn timed(
    template: &Template<'_>,
    options: &Options,
    run: impl AsyncFnOnce(&Database, &Timeline) -> Result<()>,
) -> Result<Vec<f64>> {
    let timeline = Timeline::new(options.workload, options.samples);
    template.with_copy(async |db| effects::checked(db, timeline.events(), run(db, &timeline)).await).await?;
    timeline.figures()
}
