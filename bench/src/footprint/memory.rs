//! The peak memory of a process that only relays.

use anyhow::Result;

use super::child::{Child, Parts};
use crate::{
    case::Case,
    harness::{Column, Contest, Database, Server},
    options::Options,
    relay,
};

pub(crate) async fn measure(server: &Server, options: &Options) -> Result<()> {
    let usual = Case::new(options.workload, options.events);
    let cases = [
        ("50 B", usual.with_payload(50)),
        ("256 B", usual.with_payload(256)),
        ("4 kB", usual.with_payload(4_000)),
        ("64 kB", usual.with_payload(64_000)),
        ("250 kB", usual.with_payload(250_000)),
        ("900 kB", usual.with_payload(900_000)),
        ("one key", usual.with_keys(1)),
    ];

    let columns = [Column("peak MB", 1), Column("MB of backlog", 0)];
    let mut contest = Contest::new("Memory: a relay with a backlog", &columns);
    for (name, case) in &cases {
        let run = async |database: &Database| relay::checked(database, case, drain).await;
        let ours = contest.enter(*name, move || relay::ours::log(server, case).once(run));
        contest.limit(ours, 0, 64.0);
    }
    contest.run(1, &options.only).await
}

async fn drain(database: &Database, brokers: String, case: &Case) -> Result<[f64; 2]> {
    let child = Child::start(Parts::Relay, database, brokers)?;
    child.reach(|reading| reading.relayed, case.count).await?;
    let peak = child.read().await?.peak_megabytes.unwrap_or(f64::NAN);
    child.stop().await?;
    Ok([peak, case.count as f64 * f64::from(case.workload.payload) / 1e6])
}
