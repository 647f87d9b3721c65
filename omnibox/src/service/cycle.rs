//! One cycle: a run that stops by itself once nothing more is ready.

use std::time::{Duration, Instant};

use super::{Omnibox, Run};
use crate::{Result, Stats, store::transact};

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
    /// Nothing that was ready is left. It is `false` if the cycle ran out of patience or of time.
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
        let (run, mut complete) = (self.start(), Ok(false));
        run.until(async { complete = run.settle(self.bounds).await }, self.shutdown_timeout).await?;
        Ok(Cycle { complete: complete?, ..before.since(&self.stats) })
    }
}

impl Run {
    /// Returns whether all is done, once that is so or there is no more time.
    async fn settle(&self, Bounds { patience, limit }: Bounds) -> Result<bool> {
        let (began, stats) = (Instant::now(), &self.context.stats);
        let remote = || self.inboxes.iter().filter(|inbox| !inbox.is_local());
        let (mut progress, mut moved_at) = (None, began);
        loop {
            if !self.relays.is_empty() {
                self.context.store.promote_due().await?;
            }
            // Before the snapshot: what these finish is in it, and what comes later shows as progress.
            let arriving = remote().any(|inbox| inbox.has_arrivals());
            let (positions, ready) = self.backlog().await?;
            let received: u64 = remote().map(|inbox| inbox.received()).sum();
            let now = Some((positions, received, stats.relayed(), stats.handled()));
            if std::mem::replace(&mut progress, now) != now || self.context.is_handling() {
                moved_at = Instant::now();
            }
            let (idle, quiet) = (!ready && !arriving, moved_at.elapsed() >= patience);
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
    async fn backlog(&self) -> Result<(i64, bool)> {
        transact!(self.context.store, Read, |tx| {
            let (mut positions, mut ready) = (0i64, false);
            for relay in &self.relays {
                let (position, behind) = tx.relay_backlog(relay.dispatcher.queue).await?;
                positions = positions.wrapping_add(position);
                ready = ready || behind || relay.dispatcher.has_stored_work(&mut tx).await?;
            }
            for inbox in &self.inboxes {
                ready = ready || inbox.dispatcher.has_stored_work(&mut tx).await?;
            }
            (positions, ready)
        })
    }
}
