//! Listing, retrying and discarding stored messages.

use super::{Admin, among};
use crate::{
    Error, Result,
    store::{AuditEntry, LostRange, Messages, Queue, QueueId, QueueRow, StoredMessage, Way, transact},
};

/// Messages changed in one transaction, and counted in one.
const STEP: usize = 1000;
const COUNTING_STEP: usize = 50_000;
const IDS_ON_RECORD: usize = 20;

#[derive(Clone, Copy)]
pub(super) enum Change {
    Retry,
    Discard,
}

impl Admin {
    /// The first `limit` of these messages, by number. [`Messages::after`] gives the next page.
    pub async fn messages(&self, which: impl Into<Messages>, limit: usize) -> Result<Vec<StoredMessage>> {
        let which = which.into();
        let queues = self.queues_for(&which).await?;
        transact!(self.store, OperatorRead, |tx| {
            let ids = tx.first_of(&which, &queues, limit).await?;
            tx.load(&ids).await?
        })
    }

    /// Has messages run again at once, each with a full budget of attempts, and returns how many. One that holds its
    /// key keeps its place; any other joins the key's tail, under a new number. One that only waits its turn is left.
    pub async fn retry(&self, which: impl Into<Messages>) -> Result<u64> {
        let mut which = which.into();
        which.only_tried = true;
        self.change(&which, Change::Retry, &mut self.audit("retry", &which)).await
    }

    /// Deletes messages for good, which lets their keys move on, and returns how many. It waits for a handler that is
    /// running on one in a transaction. Any other call or send that has begun is not called back.
    ///
    /// Without a [state](Messages::state) or numbers it takes only dead messages, since those behind them are healthy.
    pub async fn discard(&self, which: impl Into<Messages>) -> Result<u64> {
        let which = which.into().or_dead();
        // A number means nothing once its message is gone.
        let few =
            if which.has_ids() { self.messages(which.clone(), IDS_ON_RECORD).await? } else { Vec::new() };
        let ids: String =
            few.iter().map(|message| format!(", {} id {}", message.queue, message.event_id())).collect();
        self.change(&which, Change::Discard, &mut self.audit("discard", format!("{which}{ids}"))).await
    }

    /// Like [`discard`](Self::discard), after a person has agreed to the `count` of a dry run. Limit `which` to the
    /// [highest number](Self::highest_number) before that, so that what is stored meanwhile is left.
    ///
    /// # Errors
    /// [`Error::Refused`] if more match by now.
    pub async fn discard_at_most(&self, which: impl Into<Messages>, count: u64) -> Result<u64> {
        let which = which.into();
        if self.dry_run().discard(which.clone()).await? > count {
            return Err(Error::Refused(
                "more messages match than when you were asked; nothing was changed".into(),
            ));
        }
        self.discard(which).await
    }

    /// The highest number of any stored message; 0 if there is none.
    pub async fn highest_number(&self) -> Result<i64> {
        self.store.ensure_migrated().await?;
        transact!(self.store, Read, |tx| tx.highest_number().await?)
    }

    /// What the broker dropped before the group had read it.
    pub async fn lost_ranges(&self, group: &str) -> Result<Vec<LostRange>> {
        let group = self.find(&Queue::group(group)).await?;
        transact!(self.store, Report, |tx| tx.losses(group.id).await?)
    }

    async fn queues_for(&self, which: &Messages) -> Result<Vec<QueueRow>> {
        let queues = self.queues().await?;
        which.queue.as_ref().map(|queue| among(&queues, queue)).transpose()?;
        Ok(queues)
    }

    /// Messages that are stored after it has begun are left alone.
    pub(super) async fn change(
        &self,
        which: &Messages,
        change: Change,
        audit: &mut AuditEntry,
    ) -> Result<u64> {
        let strands = which.strands(&self.queues_for(which).await?);
        let (newest, mut total) = (self.highest_number().await?, 0);
        // A discard that began with the first would let later ones run, which are to go too, or would die and go unseen.
        let way = if let Change::Discard = change { Way::Down } else { Way::Up };
        let (stage, step) = if self.dry_run { ("counting", COUNTING_STEP) } else { ("messages", STEP) };
        for (index, &strand) in strands.iter().enumerate() {
            let mut left = (which.after, newest);
            loop {
                // Searching takes no lock, which in SQLite would stop every writer.
                let ids = transact!(self.store, OperatorRead, |tx| tx
                    .select(which, strand, left, way, step)
                    .await?)?;
                let Some(&last) = ids.last() else { break };
                total += if self.dry_run {
                    ids.len()
                } else {
                    self.change_these(which, change, strand.queue, &ids, audit).await?
                };
                left = if way == Way::Up { (last, left.1) } else { (left.0, last - 1) };
                let behind = (index + 1) as f64 - (left.1 - left.0) as f64 / newest as f64;
                self.report(stage, behind, strands.len() as f64);
            }
        }
        if way == Way::Down && total > 0 && !self.dry_run {
            // A relay sends what it has just read without looking again.
            tokio::time::sleep(crate::dispatch::FRESH).await;
        }
        Ok(total as u64)
    }

    async fn change_these(
        &self,
        which: &Messages,
        change: Change,
        queue: QueueId,
        ids: &[i64],
        audit: &mut AuditEntry,
    ) -> Result<usize> {
        transact!(self.store, Operator, |tx| {
            // One may have changed its state since it was found.
            let ids = tx.lock_still(which, queue, ids).await?;
            let changed = match change {
                Change::Retry => tx.retry(queue, &ids).await?,
                Change::Discard => tx.discard(queue, &ids).await?,
            };
            tx.record(audit, changed).await?;
            changed
        })
    }
}
