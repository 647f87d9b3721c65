//! The relay's cases.

use anyhow::Result;

use super::{sqlite, variations};
use crate::{
    case::Case,
    harness::{Contest, Rate, Server},
    relay::{checked, ours},
};

pub(super) async fn measure(server: &Server, usual: &Case, only: &[String]) -> Result<()> {
    let mut cases = variations(usual);
    cases.extend([
        ("64 kB", usual.with_payload(64_000)),
        ("900 kB", usual.with_payload(900_000)),
        ("one key, 5 ms to the broker", usual.with_keys(1).with_distant_broker()),
    ]);

    let mut contest = Contest::of_rates("Wide: relay", "events/s");
    let default = contest.enter("relay", || drain(server, usual));
    for (name, case) in &cases {
        let varied = contest.enter(format!("relay, {name}"), || drain(server, case));
        contest.compare(varied, default, None);
    }
    let sqlite = contest.enter("relay, SQLite", || sqlite::relay(usual));
    contest.compare(sqlite, default, None);
    contest.run(1, only).await
}

async fn drain(server: &Server, case: &Case) -> Result<Rate> {
    ours::log(server, case).once(async |database| checked(database, case, ours::drain).await).await
}
