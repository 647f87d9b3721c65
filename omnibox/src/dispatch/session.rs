//! Runs messages in their handlers' transactions, one after another on one connection.

use std::time::Instant;

use super::{
    Dispatcher,
    attempt::{Failed, commit_failure},
    job::Job,
    lanes::Onward,
    plan::{Plan, Rules},
    settle::Verdict,
    worker::TURN,
};
use crate::{
    Result,
    store::{Access, Custody, Seen, Tx},
};

/// How a run of transactions on one connection ended.
pub(super) enum Session {
    /// All committed. The next job, if any, needs something else.
    Committed(Option<Job>),
    Unsettled(Verdict),
    Failed(Failed),
}

impl Dispatcher {
    /// Runs this job, and those that are ready after it, in one transaction each. `job` and `rules` are left
    /// as those of the last.
    pub(super) async fn in_transactions(&self, job: &mut Job, rules: &mut Rules) -> Result<Session> {
        let mut connection = self.context.store.connect(Access::Handler(rules.timeout)).await?;
        let mut tx = connection.begin().await?;
        let custody = Custody::of(&mut tx).await?;
        let began = Instant::now();
        let session = loop {
            if !rules.at_most_once && (self.context.stop.is_cancelled() || job.is_withdrawn()) {
                // It waited for the connection, and is not wanted any more.
                break Session::Committed(self.abandon(job));
            }
            match self.open(&mut tx, job).await? {
                Seen::New => match self.handle((&mut tx, &custody), job, rules).await {
                    Ok(()) => {}
                    Err(failed) if failed.cut_short => return Ok(Session::Failed(failed)),
                    Err(failed) => break Session::Failed(failed),
                },
                Seen::KeyHeld => break Session::Unsettled(Verdict::Behind),
                Seen::Before if matches!(job, Job::Stored(_)) => break Session::Unsettled(Verdict::NotOurs),
                // Nothing was written, so the transaction can serve the next message.
                Seen::Before => self.context.stats.counts().duplicates.add(1),
            }
            let stay = !job.is_suspect() && began.elapsed() < TURN;
            let Some(next) = self.finish(job, Onward::Next) else { break Session::Committed(None) };
            match self.rules_to_follow(&next, rules).filter(|_| stay) {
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

    /// The rules of a job that can use the transaction that is open, with nothing written first.
    fn rules_to_follow(&self, job: &Job, last: &Rules) -> Option<Rules> {
        let Plan::Call(rules) = (!job.is_suspect()).then(|| self.plan(job))? else { return None };
        (rules.transaction && !rules.at_most_once && rules.timeout == last.timeout).then_some(rules)
    }

    /// Makes the message this transaction's own.
    async fn open(&self, tx: &mut Tx<'_>, job: &Job) -> sqlx::Result<Seen> {
        match job {
            Job::Arrived(arrival) => tx.mark(self.queue, arrival.stream, &arrival.message).await,
            Job::Stored(stored) => Ok(if tx.take(self.queue, stored.claim, &stored.head).await? {
                Seen::New
            } else {
                Seen::Before
            }),
        }
    }

    /// Runs the handler and commits.
    async fn handle(
        &self,
        (tx, custody): (&mut Tx<'_>, &Custody),
        job: &Job,
        rules: &Rules,
    ) -> Result<(), Failed> {
        job.begin_call();
        self.call_in((tx, custody), (job.message(), &[]), job.history().0, rules).await?;
        if let (Job::Stored(stored), true) = (job, rules.at_most_once) {
            tx.revive(self.queue, stored.claim).await.map_err(commit_failure)?;
        }
        custody.commit(tx).await.map_err(commit_failure)?;
        self.succeeded(std::slice::from_ref(job.message()));
        Ok(())
    }
}
