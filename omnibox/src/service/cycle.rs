//! One cycle: a run that stops by itself once nothing more is ready.

use std::time::{Duration, Instant};

use super::{Omnibox, component::Parts, instance::Instance};
use crate::{Result, draft::limits::MAX_DELAY, observe::Stats, store::transact};

const POLL: Duration = Duration::from_millis(10);

/// What one call of [`Omnibox::run_once`] did. The counts are those of [`Stats`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cycle {
    /// Events that a transport has acknowledged.
    pub relayed: u64,
    /// Messages whose handler has succeeded.
    pub handled: u64,
    /// Messages that had been handled or stored before.
    pub duplicates: u64,
    /// Messages that were skipped.
    pub skipped: u64,
    /// Messages that their handler found stale.
    pub stale: u64,
    /// Failures of handlers, and of sends that were retried from storage.
    pub failures: u64,
    /// Nothing that was ready is left. It is `false` if the cycle ran out of patience or of time, as when the
    /// broker has not let a group in.
    pub complete: bool,
}

impl Cycle {
    fn since(&self, stats: &Stats) -> Self {
        Self {
            relayed: stats.relayed() - self.relayed,
            handled: stats.handled() - self.handled,
            duplicates: stats.duplicates() - self.duplicates,
            skipped: stats.skipped() - self.skipped,
            stale: stats.stale() - self.stale,
            failures: stats.failures() - self.failures,
            complete: false,
        }
    }
}

/// When a cycle gives up.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub patience: Duration,
    pub limit: Duration,
}

impl Omnibox {
    /// Relays what is in the log, and handles what has arrived or is due, until nothing more is ready. That
    /// includes what handlers publish meanwhile. Call it as often as you like.
    ///
    /// It also ends once nothing has moved for [`cycle_patience`](crate::Builder::cycle_patience), and at
    /// [`cycle_limit`](crate::Builder::cycle_limit). A group on a broker or a source has caught up once nothing
    /// has come for the first of those.
    ///
    /// # Errors
    /// Those of [`run_until`](Self::run_until), and [`Error::Database`](crate::Error::Database): a cycle does not
    /// wait for a database that is out.
    pub async fn run_once(&mut self) -> Result<Cycle> {
        let before = Cycle::default().since(&self.stats);
        let (instance, mut complete) = (self.start(), Ok(false));
        let cycle = async {
            let end = Instant::now() + self.bounds.limit.min(MAX_DELAY);
            complete = instance.settle(self.bounds).await;
            if complete.is_ok() {
                let _goes_on_next_time =
                    tokio::time::timeout_at(end.into(), Box::pin(instance.do_chores_once())).await;
            }
        };
        instance.until(Box::pin(cycle)).await?;
        Ok(Cycle { complete: complete?, ..before.since(&self.stats) })
    }
}

impl Instance {
    /// Returns whether all is done, once that is so or there is no more time.
    async fn settle(&self, Bounds { patience, limit }: Bounds) -> Result<bool> {
        let (began, stats) = (Instant::now(), &self.shared.stats);
        let (mut progress, mut moved_at) = (None, began);
        loop {
            let all_parts: Option<Vec<Parts>> =
                self.components.iter().map(|(_, current)| current.lock().clone()).collect();
            let (starting, all_parts) = (all_parts.is_none(), all_parts.unwrap_or_default());
            let remote = || all_parts.iter().flat_map(|parts| &parts.inbox).filter(|inbox| !inbox.is_local());
            if all_parts.iter().any(|parts| parts.relay.is_some()) {
                self.shared.store.promote_due().await?;
            }
            // Before the snapshot: what these finish is in it, and what comes later shows as progress.
            let arriving = remote().any(|inbox| inbox.has_arrivals());
            let (positions, ready) = self.backlog(&all_parts).await?;
            let received: u64 = remote().map(|inbox| inbox.received()).sum();
            let joined = remote().all(|inbox| inbox.has_joined());
            let starting = starting || !joined || !self.topics.exist();
            let now = Some((starting, positions, received, stats.relayed(), stats.handled()));
            if std::mem::replace(&mut progress, now) != now || self.shared.is_handling() {
                moved_at = Instant::now();
            }
            let (idle, quiet) = (!starting && !ready && !arriving, moved_at.elapsed() >= patience);
            if quiet || (idle && remote().next().is_none()) {
                return Ok(idle);
            }
            if began.elapsed() >= limit {
                return Ok(false);
            }
            tokio::time::sleep(POLL.max(began.elapsed() / 50).min(25 * POLL)).await;
        }
    }

    /// The sum of the cursors, and whether anything is ready. One snapshot, so that no work hides between queues.
    async fn backlog(&self, all_parts: &[Parts]) -> Result<(i64, bool)> {
        transact!(self.shared.store, Read, |tx| {
            let (mut positions, mut ready) = (0i64, false);
            for relay in all_parts.iter().flat_map(|parts| &parts.relay) {
                let (position, behind) = tx.relay_backlog(relay.dispatcher.queue).await?;
                positions = positions.wrapping_add(position);
                ready = ready || behind || relay.dispatcher.has_stored_work(&mut tx).await?;
            }
            for inbox in all_parts.iter().flat_map(|parts| &parts.inbox) {
                ready = ready
                    || inbox.dispatcher.has_stored_work(&mut tx).await?
                    || inbox.is_local() && !tx.gained_topics(inbox.dispatcher.queue).await?.is_empty();
            }
            (positions, ready)
        })
    }
}
