//! Writes what has become of a message, once no handler is running on it.

use std::sync::Arc;

use super::{
    Dispatcher,
    job::{Arrival, Stored},
    lanes::Onward,
};
use crate::{
    Outcome, Result,
    message::Message,
    retry::Patience,
    store::{Fate, Role, Standing, is_statement_timeout, transact},
};

pub(super) enum Verdict {
    /// A handler has had it, and it needs only its mark.
    Finished(Outcome),
    /// No handler is to have it.
    Ignored,
    /// Another transaction has dealt with it.
    NotOurs,
    /// An arrival that is to wait its turn in the database.
    Behind,
    Keep(Standing),
    /// Its lane goes back in line.
    Yield,
}

impl Dispatcher {
    pub(super) async fn settle_arrival(&self, arrival: &Arrival, verdict: &Verdict) -> Result<()> {
        if let Verdict::Finished(_) | Verdict::Keep(_) = verdict {
            let (store, message) = (&self.context.store, &*arrival.message);
            let write = || async move {
                transact!(store, Worker, |tx| {
                    // Only what this transaction marks is stored: in a rebalance another replica may have succeeded.
                    let ours = tx.mark_all(self.basis(), &[(arrival.stream, message)]).await? == [true];
                    if let (true, Verdict::Keep(standing)) = (ours, verdict) {
                        tx.enqueue(self.queue, &[(message, standing)]).await?;
                    }
                    ours
                })
            };
            let ours = self.persist(verdict, write).await?;
            if ours {
                self.marked(arrival);
            }
            if let Verdict::Keep(_) = verdict {
                self.context.stats.counts().duplicates.add((!ours).into());
                self.wake();
            }
        }
        if let (Verdict::Ignored, Some(watcher)) = (verdict, self.watcher.get()) {
            watcher.ignored(&arrival.message);
        }
        self.context.stats.counts().duplicates.add(matches!(verdict, Verdict::NotOurs).into());
        self.count(&arrival.message, verdict);
        Ok(())
    }

    pub(super) async fn settle_stored(&self, stored: &Stored, verdict: &Verdict) -> Result<Onward> {
        if let (Role::Relay, Verdict::Finished(Outcome::Done)) = (self.policy.role, verdict) {
            self.note_sent(stored);
            return Ok(Onward::Next);
        }
        let (queue, claim, head, sent) =
            (self.queue, stored.claim, &stored.head, &self.sent_under(&[stored.claim]));
        let write = || async move {
            transact!(self.context.store, Worker, |tx| {
                tx.remove(queue, sent).await?;
                let onward = match verdict {
                    Verdict::Finished(_) | Verdict::Ignored => {
                        tx.remove(queue, &[head.name()]).await.map(|()| Onward::Next)?
                    }
                    Verdict::NotOurs => tx.set_solo_runs(head, 0).await.map(|()| Onward::Reread)?,
                    Verdict::Keep(standing) if tx.keep(queue, claim, head, standing).await? => {
                        Onward::Released
                    }
                    Verdict::Keep(_) => Onward::Reread,
                    Verdict::Yield | Verdict::Behind => {
                        let fate = self.refine(&head.message, Fate::needing(""));
                        tx.release(queue, claim, &fate).await.map(|()| Onward::Released)?
                    }
                };
                if !sent.is_empty() || matches!(onward, Onward::Next) {
                    tx.revive(queue, claim).await?;
                }
                onward
            })
        };
        let onward = self.persist(verdict, write).await?;
        self.count_sent(&[claim]);
        self.count(&head.message, verdict);
        Ok(onward)
    }

    /// A handler that has finished is not run again for want of its mark. One that has failed is, since that
    /// may have been the outage's doing, unless all that is in the way is the lock of its own abandoned statement.
    async fn persist<T, F>(&self, verdict: &Verdict, write: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut patience = Patience::new();
        loop {
            match write().await {
                Err(error)
                    if (matches!(verdict, Verdict::Finished(_)) || is_statement_timeout(&error))
                        && !self.context.witnesses.gone_back.is_cancelled()
                        && patience.wait("record an outcome", &error, &self.context.stop).await => {}
                result => return result,
            }
        }
    }

    fn count(&self, message: &Arc<Message>, verdict: &Verdict) {
        let counts = self.context.stats.counts();
        match verdict {
            Verdict::Finished(Outcome::Done) => self.succeeded(std::slice::from_ref(message)),
            Verdict::Finished(Outcome::Stale) => counts.stale.add(1),
            Verdict::Finished(_) | Verdict::Ignored => counts.skipped.add(1),
            _ => {}
        }
    }
}
