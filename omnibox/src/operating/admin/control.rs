//! Pausing, resuming and retiring relays and groups.

use std::time::{Duration, Instant};

use super::{Admin, among, messages::Change};
use crate::{
    Error, Result,
    relaying::local_relay_of,
    store::{Messages, Queue, QueueRow, Tx, transact},
};

const POLL: Duration = Duration::from_millis(100);

impl Admin {
    /// Has every replica finish its work in flight and stop, within a second or so, and returns whether it was running.
    /// That lasts through restarts, until it is resumed. Publishing goes on. A group leaves the broker's group.
    pub async fn pause(&self, queue: &Queue) -> Result<bool> {
        self.set_paused(queue, true).await
    }

    /// Lets it run again, and returns whether it was paused.
    ///
    /// # Errors
    /// [`Error::Refused`] if a rewind of it was cut short.
    pub async fn resume(&self, queue: &Queue) -> Result<bool> {
        self.set_paused(queue, false).await
    }

    /// Waits for up to `patience` until no replica runs it, and returns the names of those that still do.
    pub async fn wait_for_stop(&self, queue: &Queue, patience: Duration) -> Result<Vec<String>> {
        let (row, began) = (self.find(queue).await?, Instant::now());
        loop {
            let running = transact!(self.store, Read, |tx| tx.replicas(row.id).await?)?;
            if running.is_empty() || began.elapsed() >= patience {
                return Ok(running);
            }
            self.report("replicas", began.elapsed().as_secs_f64(), patience.as_secs_f64());
            tokio::time::sleep(POLL).await;
        }
    }

    /// Forgets a relay or a group that is no longer used, and returns how many stored messages went with it. A relay
    /// then no longer keeps the log from being pruned. A group loses its marks too.
    ///
    /// # Errors
    /// [`Error::Refused`] while any process has it, even paused: a restart of that would bring it back as new.
    pub async fn retire(&self, queue: &Queue) -> Result<u64> {
        let queues = self.queues().await?;
        let (row, feed) = (among(&queues, queue)?, feed_of(&queues, queue));
        let (mut audit, all) = (self.audit("retire", queue), Messages::of(queue.clone()));
        if self.dry_run {
            transact!(self.store, Read, |tx| ensure_unused(&mut tx, row).await?)?;
            return self.change(&all, Change::Discard, &mut audit).await;
        }
        // Nothing may start on what is half gone.
        let streams = transact!(self.store, Operator, |tx| {
            tx.lock_queue(row.id).await?;
            ensure_unused(&mut tx, row).await?;
            tx.set_paused(row.id, true).await?;
            tx.begin_rewind(row.id, i64::MIN, false).await?;
            tx.record(&mut audit, 0).await?;
            tx.streams_with_marks(row.id).await?
        })?;
        let discarded = self.change(&all, Change::Discard, &mut audit).await?;
        for (_, stream) in streams {
            self.store.prune_marks(stream, i64::MAX).await?;
        }
        transact!(self.store, Operator, |tx| for row in feed.into_iter().chain([row]) {
            tx.remove_queue(row.id).await?;
        })?;
        Ok(discarded)
    }

    async fn set_paused(&self, queue: &Queue, paused: bool) -> Result<bool> {
        let (id, mut audit) =
            (self.find(queue).await?.id, self.audit(if paused { "pause" } else { "resume" }, queue));
        transact!(self.for_real()?, Write, |tx| {
            tx.lock_queue(id).await?;
            let row = among(&tx.queues().await?, queue)?.clone();
            if row.rewinding_to.is_some() && !paused {
                return Err(Error::Refused(format!(
                    "a rewind or the retiring of {queue} has not ended: run it again"
                )));
            }
            let changes = row.paused_at.is_some() != paused;
            if changes {
                tx.set_paused(id, paused).await?;
                tx.record(&mut audit, 0).await?;
            }
            changes
        })
    }
}

/// The relay that feeds a group from the log, if it has one.
pub(super) fn feed_of<'a>(queues: &'a [QueueRow], queue: &Queue) -> Option<&'a QueueRow> {
    let Queue::Group(group) = queue else { return None };
    among(queues, &Queue::Relay(local_relay_of(group))).ok()
}

async fn ensure_unused(tx: &mut Tx<'_>, row: &QueueRow) -> Result<()> {
    match &tx.processes(row.id, false).await?[..] {
        [] => Ok(()),
        using => Err(Error::Refused(format!(
            "{} is in use on {}: deploy a version without it first",
            row.queue,
            using.join(", ")
        ))),
    }
}
