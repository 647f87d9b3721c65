//! A component's generation: how it begins, and what ends it.

use std::sync::Arc;

use super::{component::Component, instance::Instance};
use crate::{
    Error, Result,
    dispatch::{Context, Policy},
    store::{Queue, QueueId, QueueRow, Salts, Tx, Witnesses, transact},
};

#[derive(Default)]
pub(super) struct Generation {
    /// The group's first.
    pub queues: Vec<QueueId>,
    pub paused: bool,
    pub witnesses: Arc<Witnesses>,
    pub salts: Salts,
    retirement: i64,
}

impl Generation {
    pub(super) fn unwitnessed(queues: Vec<QueueId>) -> Self {
        Self { queues, ..Self::default() }
    }

    /// Ends once a queue is paused or rewound, or the database has restarted or gone back.
    pub(super) async fn end(&self, instance: &Instance) {
        let stands = |rows: &[QueueRow]| {
            self.queues.iter().all(|queue| rows.iter().any(|row| row.id == *queue && row.paused_at.is_none()))
        };
        let lacks_stamp = |rows: &[QueueRow]| {
            rows.iter().any(|row| row.id == self.queues[0] && row.stamp < Some(self.witnesses.stamp()))
        };
        let watch = async {
            let mut queues_read = instance.queues_read.subscribe();
            while queues_read.changed().await.is_ok() && stands(&queues_read.borrow_and_update()) {
                // The rows may only be older than the stamp.
                if lacks_stamp(&queues_read.borrow()) {
                    let _asked_again_next_time = transact!(instance.shared.store, Read, |tx| tx
                        .has_witnesses(&self.witnesses)
                        .await?);
                }
            }
        };
        self.witnesses.gone_back.run_until_cancelled(watch).await;
    }
}

impl Component {
    /// Begins a generation, after this one if there has been any.
    pub(super) async fn enter(&self, instance: &Instance, last: Option<&Generation>) -> Result<Generation> {
        let (Context { store, process, .. }, Policy { role, name, concurrency, .. }) =
            (&instance.shared, self.policy());
        let queue = Queue::of(role.as_str(), name.to_string());
        let retired = || Error::UnknownQueue(format!("{queue} any more: it has been retired"));
        store.ensure_migrated().await?;
        let gone_back = transact!(store, Read, |tx| {
            let gone_back = match last {
                Some(last) => !tx.has_witnesses(&last.witnesses).await?,
                None => false,
            };
            tx.ensure_whole(gone_back).await.map(|()| gone_back)?
        })?;
        store.check_sequences().await?;
        let generation = transact!(store, Write, |tx| {
            if let Some(last) = last.filter(|_| gone_back) {
                if tx.retirement(*role, name).await? > last.retirement {
                    return Err(retired());
                }
                // The tables may be from before its first start.
                self.register(&mut tx).await?;
                tx.record_going_back(&process.name, queue.to_string()).await?;
            }
            let (mut generation, mut stamps) = (Generation::default(), Vec::new());
            // The lock makes a pause either come first, or see this replica at work.
            for Policy { role, name, .. } in self.policies() {
                let found = tx.find_queue(*role, name).await?.ok_or_else(retired)?;
                let (queue, is_paused) = tx.lock_queue(found).await?.ok_or_else(retired)?;
                generation.queues.push(queue);
                generation.paused |= is_paused;
            }
            for &queue in &generation.queues {
                stamps.push(tx.enter(queue, process, !generation.paused).await?);
            }
            (generation.salts, generation.retirement) = tx.lineage(generation.queues[0]).await?;
            Generation {
                witnesses: Arc::new(Witnesses::new(
                    generation.queues[0],
                    process.id,
                    stamps[0],
                    *concurrency,
                )),
                ..generation
            }
        })?;
        if gone_back {
            tracing::warn!(%queue, "the database has gone back in time; going on from what it has");
        }
        Ok(generation)
    }

    async fn register(&self, tx: &mut Tx<'_>) -> sqlx::Result<()> {
        if let Self::Group(group, transport, _) = self {
            group.register_again(tx, transport.is_local()).await?;
        }
        if let Self::Relay(relay, _) | Self::Group(_, _, Some(relay)) = self {
            tx.register_relay(&relay.policy().name).await?;
        }
        Ok(())
    }
}
