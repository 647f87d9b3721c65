//! Retention's settings, and pruning by hand.

use std::time::Duration;

use super::Admin;
use crate::{
    Result, Transport,
    inbox::prune_marks,
    store::MARK_MARGIN,
    store::{Queue, Retention, transact},
};

impl Admin {
    /// The ages that every service on these tables prunes by.
    pub async fn retention(&self) -> Result<Retention> {
        self.store.ensure_migrated().await?;
        transact!(self.store, Report, |tx| tx.retention().await?)
    }

    /// Sets them. They are kept in the database, until they are set again.
    pub async fn set_retention(&self, retention: Retention) -> Result<()> {
        self.store.ensure_migrated().await?;
        let [events, keys] = [retention.events, retention.idempotency_keys].map(humantime::format_duration);
        let mut audit = self.audit("set retention", format!("events {events}, idempotency keys {keys}"));
        transact!(self.for_real()?, Write, |tx| if tx.set_retention(retention).await? {
            tx.record(&mut audit, 0).await?;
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
    pub async fn prune_log(&self, age: Duration) -> Result<u64> {
        let pruned = self.for_real()?.prune_log(age).await?;
        self.record_pruning("events", age, pruned).await
    }

    /// Deletes the idempotency keys older than `age`, and returns how many. Each can then publish again. A running
    /// service does this by itself.
    pub async fn prune_idempotency_keys(&self, age: Duration) -> Result<u64> {
        let pruned = self.for_real()?.prune_idempotency_keys(age).await?;
        self.record_pruning("idempotency keys", age, pruned).await
    }

    /// Deletes the group's marks that are 7 days older than any record that their topic still has, and returns how many.
    /// Each call notes where the topics end, and a later one goes by that.
    /// Where the transport cannot tell, they stay. A running group does this by itself.
    pub async fn prune_marks(&self, group: &str, transport: impl Into<Transport>) -> Result<u64> {
        let (transport, group) = (transport.into(), self.find(&Queue::group(group)).await?);
        let pruned = prune_marks(self.for_real()?, (group.id, group.queue.name()), &transport, None).await?;
        self.record_pruning(&format!("marks of {}", group.queue), MARK_MARGIN, pruned).await
    }

    async fn record_pruning(&self, what: &str, age: Duration, pruned: usize) -> Result<u64> {
        if pruned > 0 {
            self.record("prune", format!("{what}, at {}", humantime::format_duration(age)), pruned).await?;
        }
        Ok(pruned as u64)
    }
}
