//! Draining a backlog to Kafka.

pub(crate) mod bare;
mod obix;
pub(crate) mod ours;
mod textbook;

use anyhow::Result;
use sqlx::{Connection, Executor};

use crate::{
    case::Case,
    harness::{Contest, Database, Rate, Server, Target::AtLeast, Template},
    options::Options,
    peer,
};

// What a bystander does, in a transaction that stays open throughout a run.
const NOTHING: &str = "";
/// As a report or a dump does, it keeps dead rows from being removed.
const SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1";
/// It could own any missing position, so no gap can be forgotten.
const WRITER: &str = "BEGIN; SELECT omnibox.publish('orders', 'order.abandoned', '{}')";

pub(crate) async fn measure(server: &Server, options: &Options) -> Result<()> {
    let case = &Case::new(options.workload, options.events);
    let (hot, distant) = (&case.with_keys(1), &case.with_distant_broker());
    let log = &ours::log(server, case);
    let hot_log = &ours::log(server, hot);
    let gapped_log = &ours::gapped_log(server, case);
    let long_log = &ours::long_log(server, case, options.retained);
    let table = &textbook::table(server, case);
    let obix_log = &server.template(&[], async |database| peer::fill(database, case).await);

    let mut contest = Contest::of_rates("Relay: draining a backlog", "events/s");
    let bare = contest.enter("bare producer", || bare::run(case));
    let textbook = contest.enter("textbook relay", || beside(NOTHING, table, case, textbook::drain));
    let obix = contest.enter("obix", || beside(NOTHING, obix_log, case, obix::drain));
    let ours = contest.enter("omnibox", || beside(NOTHING, log, case, ours::drain));
    let snapshot = contest.enter("omnibox, open snapshot", || beside(SNAPSHOT, log, case, ours::drain));
    let writer = contest.enter("omnibox, open writer", || beside(WRITER, log, case, ours::drain));
    let gaps =
        contest.enter("omnibox, open writer, 15% gaps", || beside(WRITER, gapped_log, case, ours::drain));
    let retained = contest.enter(format!("omnibox, {} retained rows", options.retained), || {
        long_log.in_place(async |database| {
            ours::rewind(database, options.retained).await?;
            checked(database, case, ours::drain).await
        })
    });
    let hot = contest.enter("omnibox, one key", || beside(NOTHING, hot_log, hot, ours::drain));
    let distant = contest.enter("omnibox, 5 ms to the broker", || beside(NOTHING, log, distant, ours::drain));
    let textbook_snapshot =
        contest.enter("textbook relay, open snapshot", || beside(SNAPSHOT, table, case, textbook::drain));

    for (baseline, target) in [(textbook, 3.0), (obix, 4.0), (bare, 0.55)] {
        contest.compare(ours, baseline, Some(AtLeast(target)));
    }
    for (hindered, target) in
        [(snapshot, 0.9), (writer, 0.9), (gaps, 0.9), (retained, 0.9), (hot, 0.5), (distant, 0.5)]
    {
        contest.compare(hindered, ours, Some(AtLeast(target)));
    }
    contest.compare(bare, obix, None);
    contest.compare(snapshot, textbook_snapshot, None);
    contest.run(options.repeats, &options.only).await
}

/// Drains a copy of a backlog, beside a connection that has run `begin`.
async fn beside(
    begin: &'static str,
    backlog: &Template<'_>,
    case: &Case,
    relay: impl AsyncFnOnce(&Database, String, &Case) -> Result<Rate>,
) -> Result<Rate> {
    let run = async |database: &Database| {
        let mut bystander = database.connect().await?;
        bystander.execute(begin).await?;
        let rate = checked(database, case, relay).await?;
        bystander.close().await?;
        Ok(rate)
    };
    backlog.with_copy(run).await
}

/// Gives a relay a new broker, and fails unless every event arrives there.
pub(crate) async fn checked<D, T>(
    database: &D,
    case: &Case,
    relay: impl AsyncFnOnce(&D, String, &Case) -> Result<T>,
) -> Result<T> {
    let broker = case.broker()?;
    let figures = relay(database, broker.address(), case).await?;
    broker.check_received(case.count)?;
    Ok(figures)
}
