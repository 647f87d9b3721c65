//! A unit's era: how it begins, and what ends it.

use std::sync::Arc;

use super::{run::Run, unit::Unit};
use crate::{
    Error, Result,
    dispatch::{Context, Policy},
    store::{Queue, QueueId, QueueRow, Salts, Tx, Witnesses, transact},
};

#[derive(Default)]
pub(super) struct Era {
    /// The group's first.
    pub queues: Vec<QueueId>,
    pub paused: bool,
    pub witnesses: Arc<Witnesses>,
    pub salts: Salts,
    retirement: i64,
}

impl Era {
    pub(super) fn unwitnessed(queues: Vec<QueueId>) -> Self {
        Self { queues, ..Self::default() }
    }

    /// Ends once a queue is paused or rewound, or the database has restarted or gone back.
    pub(super) async fn end(&self, run: &Run) {
        let stands = |rows: &[QueueRow]| {
            self.queues.iter().all(|queue| rows.iter().any(|row| row.id == *queue && row.paused_at.is_none()))
        };
        let lacks_stamp = |rows: &[QueueRow]| {
            rows.iter().any(|row| row.id == self.queues[0] && row.stamp < Some(self.witnesses.stamp()))
        };
        let watch = async {
            let mut roll = run.roll.subscribe();
            while roll.changed().await.is_ok() && stands(&roll.borrow_and_update()) {
                // The roll may only be older than the stamp.
                if lacks_stamp(&roll.borrow()) {
                    let _asked_again_next_time =
                        transact!(run.shared.store, Read, |tx| tx.has_witnesses(&self.witnesses).await?);
                }
            }
        };
        self.witnesses.gone_back.run_until_cancelled(watch).await;
    }
}

impl Unit {
    /// Begins an era, after this one if there has been any.
    pub(super) async fn enter(&self, run: &Run, last: Option<&Era>) -> Result<Era> {
        let (Context { store, process, .. }, Policy { role, name, concurrency, .. }) =
            (&run.shared, self.policy());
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
        let era = transact!(store, Write, |tx| {
            if let Some(last) = last.filter(|_| gone_back) {
                if tx.retirement(*role, name).await? > last.retirement {
                    return Err(retired());
                }
                // The tables may be from before its first start.
                self.register(&mut tx).await?;
                tx.record_going_back(&process.name, queue.to_string()).await?;
            }
            let (mut era, mut stamps) = (Era::default(), Vec::new());
            // The lock makes a pause either come first, or see this replica at work.
            for Policy { role, name, .. } in self.policies() {
                let found = tx.find_queue(*role, name).await?.ok_or_else(retired)?;
                let (queue, is_paused) = tx.lock_queue(found).await?.ok_or_else(retired)?;
                era.queues.push(queue);
                era.paused |= is_paused;
            }
            for &queue in &era.queues {
                stamps.push(tx.enter(queue, process, !era.paused).await?);
            }
            (era.salts, era.retirement) = tx.lineage(era.queues[0]).await?;
            Era {
                witnesses: Arc::new(Witnesses::new(era.queues[0], process.id, stamps[0], *concurrency)),
                ..era
            }
        })?;
        if gone_back {
            tracing::warn!(%queue, "the database has gone back in time; going on from what it has");
        }
        Ok(era)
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
