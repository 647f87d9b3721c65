//! Runs messages in their handlers' transactions, one after another on one connection.

use std::time::Instant;

use super::{
    Dispatcher,
    attempt::{Failed, commit_failure},
    job::{Job, Queued, Running},
    lanes::Onward,
    plan::{Plan, Rules},
    settle::Verdict,
    worker::TURN,
};
use crate::{
    Result,
    store::{Access, Custody, Seen, Tx},
};

/// How a worker's run of calls ended.
pub(super) enum Session {
    /// All committed. The next job, if any, needs something else.
    Committed(Option<Job>),
    Unsettled(Verdict),
    Failed(Failed),
}

impl Dispatcher {
    pub(super) async fn in_transactions(&self, job: &mut Job, rules: &mut Rules) -> Result<Session> {
        let mut connection = self.context.store.connect(Access::Handler(rules.timeout)).await?;
        let mut tx = connection.begin().await?;
        let custody = Custody::of(&mut tx).await?;
        let (began, mut marked) = (Instant::now(), None);
        let session = loop {
            if !rules.at_most_once && (self.context.stop.is_cancelled() || job.is_withdrawn()) {
                // It waited for the connection, and is not wanted any more.
                break Session::Committed(self.abandon(job));
            }
            let seen = match marked.take() {
                Some(seen) => seen,
                None => self.open(&mut tx, job).await?,
            };
            let stay = |job: &Job| !job.is_suspect() && began.elapsed() < TURN;
            let ahead = match seen {
                Seen::New => match self.handle((&mut tx, &custody), job, rules, stay).await {
                    Ok(ahead) => ahead,
                    Err(failed) if failed.cut_short => return Ok(Session::Failed(failed)),
                    Err(failed) => break Session::Failed(failed),
                },
                Seen::KeyHeld => break Session::Unsettled(Verdict::Behind),
                Seen::Before if matches!(job, Job::Stored(_)) => break Session::Unsettled(Verdict::NotOurs),
                // Nothing was written, so the transaction can serve the next message.
                Seen::Before => {
                    self.context.stats.counts().duplicates.add(1);
                    None
                }
            };
            let (next, go_on) = match ahead {
                Some((next, seen)) => {
                    self.release(job);
                    marked = seen;
                    (Some(Job::Arrived(next)), marked.is_some())
                }
                None => (self.finish(job, Onward::Next), stay(job)),
            };
            let Some(next) = next else { break Session::Committed(None) };
            match (go_on && !next.is_suspect()).then(|| follows(self.plan(&next), rules)).flatten() {
                Some(next_rules) => (*job, *rules) = (next, next_rules),
                None => break Session::Committed(Some(next)),
            }
        };
        // What is open now is empty, or is to be undone. If this fails the connection is closed, which does that too.
        let broken = tx.rollback().await.is_err();
        Ok(match session {
            Session::Failed(failed) => Session::Failed(Failed { cut_short: broken, ..failed }),
            session => session,
        })
    }

    /// Makes the message this transaction's own.
    async fn open(&self, tx: &mut Tx<'_>, job: &Job) -> sqlx::Result<Seen> {
        let seed = self.seed(job.message());
        match job {
            Job::Arrived(arrival) => tx.mark(self.basis(), arrival.stream, &arrival.message, seed).await,
            Job::Stored(stored) => Ok(if tx.take(self.queue, stored.claim, &stored.head, seed).await? {
                Seen::New
            } else {
                Seen::Before
            }),
        }
    }

    /// Runs the handler and commits. If the session is to `stay`, the commit takes the mark of the next arrival along,
    /// which saves that a round trip. It is returned with what its mark found, unless that failed.
    async fn handle(
        &self,
        (tx, custody): (&mut Tx<'_>, &Custody),
        job: &Job,
        rules: &Rules,
        stay: impl Fn(&Job) -> bool,
    ) -> Result<Option<(Running, Option<Seen>)>, Failed> {
        job.begin_call();
        self.call_in((tx, custody), (job.message(), &[]), job.history().0, rules).await?;
        if let (Job::Stored(stored), true) = (job, rules.at_most_once) {
            tx.revive(self.queue, stored.claim).await.map_err(commit_failure)?;
        }
        let store = &self.context.store;
        let wanted = |next: &Queued| {
            follows(self.plan_arrival(next), rules).filter(|_| stay(job) && store.can_mark_ahead(next.stream))
        };
        let arrived = if let Job::Arrived(arrival) = job { Some(arrival) } else { None };
        let next = arrived.and_then(|_| self.board.take_ahead(wanted)).map(|(next, _)| next);
        // The mark that this commits is the witness for the next.
        let mark = arrived.zip(next.as_ref()).map(|(last, next)| {
            let witness = (last.stream, last.message.mark);
            store.mark_ahead(self.queue, (next.stream, &next.message), witness, self.seed(&next.message))
        });
        match custody.commit(tx, mark).await {
            Ok(seen) => {
                arrived.inspect(|arrival| self.marked(arrival));
                self.succeeded(std::slice::from_ref(job.message()));
                Ok(next.map(|next| (next, seen)))
            }
            Err(error) => {
                next.into_iter().for_each(|next| self.board.put_back(next));
                Err(commit_failure(error))
            }
        }
    }
}

/// The rules of a job that can use the transaction that is open, with nothing written first.
fn follows(plan: Plan, last: &Rules) -> Option<Rules> {
    let Plan::Call(rules) = plan else { return None };
    (rules.transaction && !rules.at_most_once && rules.timeout == last.timeout).then_some(rules)
}
