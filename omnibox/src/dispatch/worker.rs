//! Takes a job to its end: handled, skipped or stored.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use super::{
    Dispatcher,
    job::{Job, Running, Stored},
    lanes::Onward,
    plan::{Plan, Rules},
    session::Session,
    settle::Verdict,
};
use crate::{
    Outcome, Result,
    pipeline::DeadLetter,
    retry::Patience,
    router::Resolution,
    store::{Fate, Role, Seen, Standing, transact},
};

/// How long a worker keeps a connection while there is work for it.
pub(super) const TURN: Duration = Duration::from_millis(250);
/// A relay sends what it has read this lately without asking again whether it is still stored.
pub(crate) const FRESH: Duration = Duration::from_millis(250);

impl Dispatcher {
    pub(super) async fn work(self: Arc<Self>) {
        let stop = &self.context.stop;
        let mut next = None;
        while !stop.is_cancelled() {
            next = match next {
                Some(job) => self.see_through(job).await,
                None => stop.run_until_cancelled(self.board.next()).await,
            };
        }
    }

    /// Starts over for as long as the database is out. Returns the job to do next, if one is ready.
    async fn see_through(&self, mut job: Job) -> Option<Job> {
        let (company, stop) = (&self.context.company, &self.context.stop);
        let (mut patience, mut turn) = (Patience::new(), None);
        loop {
            let plan = self.plan(&job);
            if let (Plan::Batch(rules), false) = (&plan, job.is_withdrawn()) {
                if let Some(turn) = turn.take().or_else(|| self.forming.try_turn()) {
                    return self.in_batch(&job, Some(*rules), Some(turn)).await;
                }
                // It joins the batch that is forming.
                if let Job::Arrived(arrival) = job {
                    self.board.put_back(arrival);
                }
                turn = Some(stop.run_until_cancelled(self.forming.turn()).await?);
                job = self.board.finish(None, None)?;
                continue;
            }
            turn = None;
            let guards = match self.policy.role {
                Role::Relay => (None, None),
                _ if job.is_suspect() => (Some(company.write().await), None),
                _ => (None, Some(company.read().await)),
            };
            if stop.is_cancelled() || job.is_withdrawn() {
                return self.abandon(&job);
            }
            match self.run_job(&mut job, plan).await {
                Ok(next) => return next,
                Err(error) => {
                    drop(guards);
                    patience.wait("process a message", &error, stop).await;
                }
            }
        }
    }

    /// The broker delivers the message again, or its claim is released as the workers end.
    pub(super) fn abandon(&self, job: &Job) -> Option<Job> {
        match job {
            Job::Arrived(arrival) if job.is_withdrawn() => self.board.finish(Some(arrival), None),
            _ => None,
        }
    }

    /// On an error, `job` is the one that has not finished.
    pub(super) async fn run_job(&self, job: &mut Job, plan: Plan) -> Result<Option<Job>> {
        let verdict = match plan {
            Plan::Settle(verdict) => verdict,
            Plan::Land => Verdict::Behind,
            Plan::Batch(rules) => return Ok(self.in_batch(job, Some(rules), None).await),
            Plan::Bury(reason) => self.bury(job, reason).await,
            Plan::Unreadable(reason) => {
                // The reason may quote the payload, so it is stored and not logged.
                tracing::error!(topic = &*job.message().record.topic, "a message is dead: it cannot be read");
                Verdict::Keep(Standing::untried(
                    job.history(),
                    self.refine(job.message(), Fate::Dead),
                    reason,
                ))
            }
            Plan::NoHandler(resolution) => self.without_handler(job, resolution).await?,
            Plan::Call(rules) if !self.prepare(job, &rules).await? => Verdict::NotOurs,
            Plan::Call(rules) if !rules.transaction => self.without_transaction(job, &rules).await?,
            Plan::Call(mut rules) => match self.in_transactions(job, &mut rules).await? {
                Session::Committed(next) => return Ok(next),
                Session::Unsettled(verdict) => verdict,
                Session::Failed(failed) => self.judge(job.message(), job.history(), &rules, failed).await?,
            },
        };
        let onward = match (&*job, &verdict) {
            (Job::Arrived(_), Verdict::Behind) => return Ok(self.in_batch(job, None, None).await),
            (Job::Arrived(arrival), _) => {
                self.settle_arrival(arrival, &verdict).await.map(|()| Onward::Next)?
            }
            (Job::Stored(stored), _) => self.settle_stored(stored, &verdict).await?,
        };
        Ok(self.finish(job, onward))
    }

    /// Writes what must be known if the process does not outlive the call. Returns whether to make it.
    async fn prepare(&self, job: &Job, rules: &Rules) -> Result<bool> {
        let (store, queue) = (&self.context.store, self.queue);
        match job {
            // The database went out between the writing and the call.
            Job::Stored(stored) if stored.paid_for.load(Relaxed) => Ok(true),
            Job::Stored(Stored { claim, head, paid_for, .. }) if rules.at_most_once => {
                let reason = "it runs at most once, and its one run has not been seen to finish";
                let fate = self.refine(&head.message, Fate::Dead);
                let standing = Standing::untried((head.attempts + 1, head.failures), fate, reason.into());
                let spent = transact!(store, Worker, |tx| tx.spend(queue, *claim, head, &standing).await?)?;
                paid_for.store(spent, Relaxed);
                Ok(spent)
            }
            Job::Stored(Stored { suspect: true, head, .. }) => {
                transact!(store, Worker, |tx| tx
                    .set_solo_runs(head, head.solo_runs + 1)
                    .await
                    .map(|()| true)?)
            }
            _ => Ok(true),
        }
    }

    /// Tells the pipeline's steps of a dead message, for as long as it takes them to hear it.
    async fn bury(&self, job: &Job, reason: String) -> Verdict {
        let (message, (attempts, failures)) = (job.message(), job.history());
        let Ok(_turn) = self.burials.try_acquire() else {
            let later = Fate::Dying(self.policy.retry.patient_delay(failures));
            return Verdict::Keep(Standing::untried((attempts, failures), later, reason));
        };
        let (queue, id, record) = (&self.known_as, &*message.id, &message.record);
        let letter = DeadLetter { queue, id, record, attempts: attempts.unsigned_abs(), reason: &reason };
        let told = self.context.stop.run_until_cancelled(self.policy.pipeline.bury(&letter)).await;
        let told = told.unwrap_or_else(|| Err("the service is stopping".into()));
        let (fate, failures) = match told {
            Ok(()) => (self.grave(message), failures),
            Err(error) => {
                tracing::warn!(
                    error = message.loggable(&error),
                    "a step did not take a dead message; will try again"
                );
                let fate = Fate::Dying(self.policy.retry.patient_delay(failures));
                (self.timed(message, fate), failures.saturating_add(1))
            }
        };
        Verdict::Keep(Standing::untried((attempts, failures), fate, reason))
    }

    async fn without_handler(&self, job: &Job, resolution: Resolution) -> Result<Verdict> {
        let came_at = match job {
            Job::Arrived(arrival) => arrival.at,
            Job::Stored(stored) => stored.read_at,
        };
        let placed = self.place_unknown(job.message(), resolution, came_at).await?;
        Ok(placed.map_or(Verdict::Ignored, |(fate, reason)| {
            Verdict::Keep(self.announce(job.message(), Standing::untried(job.history(), fate, reason)))
        }))
    }

    /// No connection is held while the handler runs, and the message is marked afterwards.
    async fn without_transaction(&self, job: &Job, rules: &Rules) -> Result<Verdict> {
        let seen = match job {
            Job::Stored(stored) if self.policy.role == Role::Relay && stored.read_at.elapsed() < FRESH => {
                Seen::New
            }
            _ => transact!(self.context.store, WorkerRead, |tx| match job {
                Job::Arrived(arrival) => tx.look_up(self.queue, arrival.stream, &arrival.message).await?,
                Job::Stored(stored) if tx.is_ours(self.queue, stored.claim, &stored.head).await? => Seen::New,
                Job::Stored(_) => Seen::Before,
            })?,
        };
        match seen {
            Seen::Before => Ok(Verdict::NotOurs),
            Seen::KeyHeld => Ok(Verdict::Behind),
            Seen::New => {
                // Tokio keeps the task that our connection has just woken for this thread, which may now block.
                step_back().await;
                job.begin_call();
                match self.call((job.message(), &[]), job.history().0, rules, None).await {
                    Ok(()) => Ok(Verdict::Finished(Outcome::Done)),
                    Err(failed) => self.judge(job.message(), job.history(), rules, failed).await,
                }
            }
        }
    }

    /// Lets the job's lane move on, and takes the next job that is ready.
    pub(super) fn finish(&self, job: &Job, onward: Onward) -> Option<Job> {
        let (ran, next) = self.conclude(job, onward);
        self.board.finish(ran, next)
    }

    /// What the board is to be told of a job that has ended.
    pub(super) fn conclude<'j>(&self, job: &'j Job, onward: Onward) -> (Option<&'j Running>, Option<Stored>) {
        match job {
            Job::Arrived(arrival) => {
                arrival.receipt.done(false);
                (Some(arrival), None)
            }
            Job::Stored(stored) => (None, self.next_in_lane(stored, onward)),
        }
    }
}

/// Goes to the back of this thread's queue, where other threads can take it from. Tokio's own `yield_now` waits in a
/// list that they cannot reach, and would be stranded there by another handler that blocks.
async fn step_back() {
    let mut polled = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut polled, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
