//! The guarantees while processes, the database and the broker fail. One checker judges every test.

mod broker;
mod chaos;
mod checker;
mod cluster;
mod database;
mod downstream;
mod freezes;
mod hosts;
mod key_batches;
mod kills;
mod offsets;
mod partitions;
mod recovery;
pub(crate) mod restores;
mod servers;
mod service;
mod shutdown;
mod topics;
mod traffic;

use std::{
    ops::Range,
    time::{Duration, Instant},
};

pub(crate) use self::{service::Service, traffic::Traffic};
use crate::support::{PATIENCE, Step, Tap, TestDriver, Verdict, eventually, step};

type World = crate::support::World<sqlx::Postgres>;

/// These numbers, over twenty keys.
pub(crate) fn steps(numbers: Range<i64>) -> impl Iterator<Item = Step> {
    numbers.map(|n| step(n % 20, n))
}

/// What the proxy knows some of the library's statements by.
mod statement {
    pub(super) const READ_LOG: &str = "log WHERE position > $1";
    pub(super) const SAVE_CURSOR: &str = "relays SET epoch";
    pub(super) const MARK: &str = "marks (stream";
    pub(super) const APPLY: &str = "INTO effects";
    pub(super) const STORE: &str = "messages (queue";
    pub(super) const DRAIN: &str = "messages WHERE id = $1";
    pub(super) const SAVE_OFFSETS: &str = "partitions AS saved";
    pub(super) const WRITE: &str = "INTO committed";
}

/// The proxy then sees the text of each statement every time.
fn unprepared(url: &str) -> String {
    let options: sqlx::postgres::PgConnectOptions = url.parse().unwrap();
    sqlx::ConnectOptions::to_url_lossy(&options.statement_cache_capacity(0)).into()
}

impl<DB: TestDriver> crate::support::World<DB> {
    /// Checks once more when nothing is left that could come again.
    pub(crate) async fn check_at_rest(&self) -> Verdict {
        let tap = Tap::on(&self.broker);
        self.verdict(Some(&tap), true).await.sound();
        assert!(self.comes_to_rest(&tap).await, "something is still unsaved, stored, uncommitted or stale");
        self.verdict(Some(&tap), true).await.sound()
    }

    /// Whether the relay saves all, the group commits every record, repeats included, and each key ends on its last step.
    async fn comes_to_rest(&self, tap: &Tap) -> bool {
        let unsaved = "omnibox.log WHERE position > (SELECT min(position) FROM omnibox.relays)";
        let (began, mut poll) = (Instant::now(), tokio::time::interval(Duration::from_millis(200)));
        while began.elapsed() < PATIENCE {
            poll.tick().await;
            if self.count(unsaved).await + self.all_stored().await == 0
                && self.broker.committed("steps", &self.group) == tap.to_the_end().len() as i64
                && tap.stale_keys(&Step::all_in(&self.pool, "committed").await) == 0
            {
                return true;
            }
        }
        false
    }

    /// Waits until handlers have applied this many more steps.
    pub(crate) async fn progress(&self, steps: i64) {
        let goal = self.count("effects").await + steps;
        eventually!(self.count("effects").await >= goal);
    }

    async fn leader(&self) -> Option<String> {
        let holder = format!(
            "SELECT CAST(holder AS text), position FROM {}relays WHERE holder IS NOT NULL",
            DB::PREFIX
        );
        DB::pairs(&self.pool, holder).await.pop().map(|(holder, _)| holder)
    }
}
