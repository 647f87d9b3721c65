//! Retention: every replica looks for it, and one at a time does it.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{component::Component, instance::Instance};
use crate::{
    Error, Result,
    inbox::prune_marks,
    observe::{Labels, Metric},
    outcome::describe,
    store::{Queue, TABLES_CHORE, transact},
};

/// How long a chore stays with a replica that has stopped renewing it, or that it failed on.
const CLAIM: Duration = Duration::from_mins(1);
const TABLES_EVERY: Duration = Duration::from_mins(1);
/// Marks have no index by age, so each round reads them all.
const MARKS_EVERY: Duration = Duration::from_hours(6);

impl Instance {
    pub(super) async fn do_chores(&self) -> ! {
        // Apart, so that a long round of the marks does not keep the log waiting.
        tokio::join!(self.again_and_again(Self::prune_tables), self.again_and_again(Self::prune_marks)).0
    }

    /// For a run that is too short to come to them by itself.
    pub(super) async fn do_chores_once(&self) {
        tokio::join!(self.prune_tables(), self.prune_marks());
    }

    async fn again_and_again<'a, F: Future>(&'a self, chore: impl Fn(&'a Self) -> F) -> ! {
        loop {
            tokio::time::sleep(self.shared.process.lease.min(TABLES_EVERY)).await;
            chore(self).await;
        }
    }

    async fn prune_tables(&self) {
        let store = &self.shared.store;
        let work = async {
            let retention = transact!(store, Read, |tx| tx.retention().await?)?;
            // Rows are pruned whatever becomes of the partitions.
            let partitioned = store.tend_partitions().await;
            self.count("other", store.prune_records().await?);
            self.count("idempotency_keys", store.prune_idempotency_keys(retention.idempotency_keys).await?);
            // A partition is given time to go whole. What is left is of a slow one, or of the default one.
            let grace = if let Ok(false) = partitioned { Duration::ZERO } else { retention.events / 7 };
            self.count("log", store.prune_log(retention.events + grace).await?);
            partitioned.map(|_| TABLES_EVERY.min(retention.events / 10))
        };
        self.if_due(TABLES_CHORE, TABLES_EVERY, Box::pin(work)).await;
    }

    async fn prune_marks(&self) {
        for (component, _) in &self.components {
            let Component::Group(group, transport, _) = &**component else { continue };
            // A restore may have given the group another number.
            let now = self
                .queues_read
                .borrow()
                .iter()
                .find(|row| row.queue == Queue::group(&*group.settings.policy.name))
                .map(|row| row.id);
            let queue = now.unwrap_or(group.queue);
            let work = async {
                let (named, age) = ((queue, &*group.settings.policy.name), group.settings.intake.mark_age);
                self.count("marks", prune_marks(&self.shared.store, named, transport, age).await?);
                Ok(MARKS_EVERY)
            };
            self.if_due(&queue.marks_chore(), MARKS_EVERY, Box::pin(work)).await;
        }
    }

    /// `work` says when it is next due.
    async fn if_due(&self, name: &str, first_after: Duration, work: BoxFuture<'_, Result<Duration>>) {
        let store = &self.shared.store;
        let renew = async {
            loop {
                tokio::time::sleep(CLAIM / 3).await;
                if let Err(error) = transact!(store, Write, |tx| tx.put_chore_off(name, CLAIM).await?) {
                    return error;
                }
            }
        };
        let done = async {
            if transact!(store, Write, |tx| tx.claim_chore(name, first_after, CLAIM).await?)? {
                let again_in = tokio::select! {
                    done = work => done?,
                    error = renew => return Err(error),
                };
                transact!(store, Write, |tx| tx.finish_chore(name, again_in).await?)?;
            }
            Ok::<_, Error>(())
        };
        if let Some(Err(error)) = self.shared.stop.run_until_cancelled(Box::pin(done)).await {
            tracing::warn!(error = describe(&error), chore = name, "could not prune; will try again");
        }
    }

    fn count(&self, table: &str, rows: usize) {
        Metric::PRUNED
            .counter(&Labels::of(self.shared.store.schema()).and("table", table))
            .increment(rows as u64);
    }
}
