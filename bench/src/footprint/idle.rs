//! A relay and a Kafka group with nothing to do.

use std::time::{Duration, Instant};

use anyhow::Result;
use omnibox::Outbox;
use tokio::time::sleep;

use super::child::{Child, Parts};
use crate::{
    case::Case,
    effects,
    harness::{Column, Contest, Database, Server},
    options::Options,
};

/// For the offsets to be saved, and polling to slow down.
const SETTLE: Duration = Duration::from_secs(5);

pub(crate) async fn measure(server: &Server, options: &Options) -> Result<()> {
    let case = &Case::new(options.workload, 2);
    let length = Duration::from_secs(options.idle_seconds);

    let mut contest = Contest::new(
        "Idle service",
        &[Column("% of a core", 2), Column("queries/s", 1), Column("with SETs", 1)],
    );
    let ours = contest.enter("omnibox", || {
        let run = async |db: &_| effects::checked(db, case.count, run(server, db, case, length)).await;
        server.empty(&[effects::TABLE]).once(run)
    });
    contest.limit(ours, 0, 1.0);
    contest.limit(ours, 1, 25.0);
    contest.run(1, &options.only).await
}

/// An event before shows that the service has started, and one after that it was still listening.
async fn run(server: &Server, database: &Database, case: &Case, length: Duration) -> Result<[f64; 3]> {
    let (broker, orders) = (case.broker()?, case.orders());
    server.count_statements(database).await?;
    let child = Child::start(Parts::RelayAndGroup, database, broker.address())?;
    let pass = async |at: usize| {
        Outbox::new().publish_standalone(&database.pool, &orders[at]).await?;
        child.reach(|reading| reading.handled, at as u64 + 1).await
    };
    let read = async || {
        anyhow::Ok((child.read().await?.cpu_seconds, server.statements(database).await?, Instant::now()))
    };

    pass(0).await?;
    sleep(SETTLE).await;
    let (cpu_before, statements_before, began) = read().await?;
    sleep(length).await;
    let (cpu, statements, ended) = read().await?;
    pass(1).await?;
    child.stop().await?;

    let seconds = (ended - began).as_secs_f64();
    Ok([
        (cpu - cpu_before) / seconds * 100.0,
        (statements.0 - statements_before.0) / seconds,
        (statements.1 - statements_before.1) / seconds,
    ])
}
