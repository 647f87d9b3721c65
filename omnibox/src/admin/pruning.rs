//! Retention's settings, and pruning by hand.

use std::time::Duration;

use super::Admin;
use crate::{
    Queue, Result, Retention, Transport,
    store::{QueueId, Store, transact},
};

/// How much older than its source's oldest record a mark must be to go. A relay may send an event again.
pub(super) const MARK_MARGIN: Duration = Duration::from_hours(7 * 24);

impl Admin {
    /// The ages that every service on these tables prunes by.
    pub async fn retention(&self) -> Result<Retention> {
        self.store.ensure_migrated().await?;
        transact!(self.store, Read, |tx| tx.retention().await?)
    }

    /// Sets them. They are kept in the database, until they are set again.
    pub async fn set_retention(&self, retention: Retention) -> Result<()> {
        self.store.ensure_migrated().await?;
        let [events, keys] = [retention.events, retention.idempotency_keys].map(humantime::format_duration);
        let mut deed = self.deed("set retention", format!("events {events}, idempotency keys {keys}"));
        transact!(self.for_real()?, Write, |tx| if tx.set_retention(retention).await? {
            tx.record(&mut deed, 0).await?;
        })
    }

    /// Makes the log a partitioned table, with this many positions in each partition, and returns whether that changed
    /// anything. Services then add and drop partitions by themselves. It needs PostgreSQL, and the tables' owner.
    ///
    /// Publishers wait while the events that have no partition are read once.
    pub async fn partition_log(&self, events_per_partition: u64) -> Result<bool> {
        self.store.ensure_migrated().await?;
        let changed = self.for_real()?.partition_log(events_per_partition).await?;
        if changed {
            self.record("partition the log", format!("{events_per_partition} events each"), 0).await?;
        }
        Ok(changed)
    }

    /// Deletes the events older than `age` that every relay has passed, and returns how many. With no relay
    /// registered, it deletes none. A running service does this by itself.
    pub async fn prune_log(&self, age: Duration) -> Result<usize> {
        let pruned = self.for_real()?.prune_log(age).await?;
        self.record_pruning("events", age, pruned).await
    }

    /// Deletes the idempotency keys older than `age`, and returns how many. Each can then publish again. A running
    /// service does this by itself.
    pub async fn prune_idempotency_keys(&self, age: Duration) -> Result<usize> {
        let pruned = self.for_real()?.prune_idempotency_keys(age).await?;
        self.record_pruning("idempotency keys", age, pruned).await
    }

    /// Deletes the group's marks that are 7 days older than the oldest record of their topic, and returns how many.
    /// Where the transport cannot tell, they stay. A running group does this by itself.
    pub async fn prune_marks(&self, group: &str, transport: impl Into<Transport>) -> Result<usize> {
        let (transport, group) = (transport.into(), self.find(&Queue::group(group)).await?);
        let pruned = self.for_real()?.prune_marks_of(group.id, &transport, None).await?;
        self.record_pruning(&format!("marks of {}", group.queue), MARK_MARGIN, pruned).await
    }

    async fn record_pruning(&self, what: &str, age: Duration, pruned: usize) -> Result<usize> {
        if pruned > 0 {
            self.record("prune", format!("{what}, at {}", humantime::format_duration(age)), pruned).await?;
        }
        Ok(pruned)
    }
}

impl Store {
    /// Where the transport cannot tell how far back it reaches, marks go at `age`, if there is one.
    pub(crate) async fn prune_marks_of(
        &self,
        group: QueueId,
        transport: &Transport,
        age: Option<Duration>,
    ) -> Result<usize> {
        let before =
            |time: i64, age: Duration| time.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
        let (mut pruned, mut imported, mut earliest, mut asked) = (0, None, Some(i64::MAX), Ok(()));
        for (topic, stream) in transact!(self, Read, |tx| tx.streams(group).await?)? {
            let oldest = if transport.is_local() {
                transact!(self, Read, |tx| tx.oldest_event().await?)?
            } else {
                // One topic that cannot be read must not keep the others' marks.
                transport.0.oldest_record(&topic).await.unwrap_or_else(|error| {
                    asked = Err(error);
                    Some(i64::MIN)
                })
            };
            let by_age = age.map(|age| before(chrono::Utc::now().timestamp_millis(), age));
            let limit = oldest.map(|oldest| before(oldest, MARK_MARGIN)).or(by_age);
            if let Some(limit) = limit.filter(|limit| *limit > 0) {
                pruned += self.prune_marks(stream, limit).await?;
            }
            (imported, earliest) = (stream.imported(), earliest.min(limit));
        }
        // An imported mark may be of any topic.
        if let Some((imported, limit)) = imported.zip(earliest) {
            pruned += self.prune_marks(imported, limit).await?;
        }
        asked.map(|()| pruned)
    }
}
