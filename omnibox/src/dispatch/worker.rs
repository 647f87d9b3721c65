//! Takes a job to its end: handled, skipped or stored.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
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
    HandlerError, Outcome, Result,
    message::Fault,
    outcome::storable,
    pipeline::DeadLetter,
    retry::Patience,
    router::Resolution,
    store::{Fate, Role, Standing, transact},
};

/// How long a worker keeps a connection while there is work for it.
pub(super) const TURN: Duration = Duration::from_millis(250);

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
            if let (Plan::Batch(rules), Job::Arrived(first), false) = (&plan, &job, job.is_withdrawn()) {
                if let Some(turn) = turn.take().or_else(|| self.forming.try_turn()) {
                    return self.in_batch(first, rules, turn).await;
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
            Plan::Bury(reason) => self.bury(job, reason).await,
            Plan::Unreadable(fault) => self.without_reading(job, fault),
            Plan::MarkAnew(mark) => {
                if let Job::Stored(Stored { claim, head, .. }) = job {
                    transact!(self.context.store, Worker, |tx| tx
                        .mark_anew(self.queue, *claim, head, mark)
                        .await?)?;
                }
                Verdict::NotOurs
            }
            Plan::NoHandler(resolution) => self.without_handler(job, resolution).await?,
            Plan::Call(rules) if !self.prepare(job, &rules).await? => Verdict::NotOurs,
            Plan::Call(mut rules) | Plan::Batch(mut rules) => match self.in_session(job, &mut rules).await? {
                Session::Committed(next) => return Ok(next),
                Session::Unsettled(verdict) => verdict,
                Session::Failed(failed) => self.judge(job.message(), job.history(), &rules, failed).await?,
            },
        };
        let onward = match (&*job, &verdict) {
            (Job::Arrived(first), Verdict::Behind) => return Ok(self.land(first).await),
            (Job::Arrived(arrival), _) => {
                self.settle_arrival(arrival, &verdict).await.map(|()| Onward::Next)?
            }
            (Job::Stored(stored), _) => self.settle_stored(stored, &verdict).await?,
        };
        Ok(self.finish(job, onward))
    }

    /// Calls the job's handler, and those of the jobs that are ready after it. `job` and `rules` are left as those of the
    /// last.
    async fn in_session(&self, job: &mut Job, rules: &mut Rules) -> Result<Session> {
        if rules.transaction { self.in_transactions(job, rules).await } else { self.apart(job, rules).await }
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

    fn without_reading(&self, job: &Job, Fault { outcome, reason }: Fault) -> Verdict {
        // The reason may quote the payload, so it is stored and not logged.
        let (message, topic) = (job.message(), &*job.message().record.topic);
        let standing = match outcome {
            Outcome::Skipped | Outcome::Stale => return Verdict::Finished(outcome),
            Outcome::Transient | Outcome::RetryAfter(_) => {
                tracing::warn!(topic, "a message waits: a hook cannot read it just now");
                self.policy.retry.after(job.history(), &HandlerError::from(reason).with_outcome(outcome))
            }
            _ => {
                tracing::error!(topic, "a message is dead: it cannot be read, or may be a copy");
                Standing::untried(job.history(), Fate::Dead, storable(&reason))
            }
        };
        Verdict::Keep(Standing { fate: self.refine(message, self.timed(message, standing.fate)), ..standing })
    }

    async fn without_handler(&self, job: &Job, resolution: Resolution) -> Result<Verdict> {
        let came_at = match job {
            Job::Arrived(arrival) => arrival.at,
            Job::Stored(stored) => stored.read_at,
        };
        let mut placed = self.place_unknown(job.message(), resolution, came_at).await?;
        // What is a tombstone here may be an event without data to another binary.
        if placed.is_none()
            && let Some(lenient) = job.message().read_leniently()
        {
            placed = self.place_unknown(&lenient, Resolution::IgnoredRest, came_at).await?;
        }
        Ok(placed.map_or(Verdict::Ignored, |(fate, reason)| {
            Verdict::Keep(self.announce(job.message(), Standing::untried(job.history(), fate, reason)))
        }))
    }

    /// Lets the job's lane move on, and takes the next job that is ready.
    pub(super) fn finish(&self, job: &Job, onward: Onward) -> Option<Job> {
        let (ran, next) = self.conclude(job, onward);
        self.board.finish(ran, next)
    }

    /// Like [`Self::finish`], for a worker that has its next job already.
    pub(super) fn release(&self, job: &Job) {
        let (ran, next) = self.conclude(job, Onward::Next);
        self.board.release(ran, next);
    }

    /// What the board is to be told of a job that has ended.
    fn conclude<'j>(&self, job: &'j Job, onward: Onward) -> (Option<&'j Running>, Option<Stored>) {
        match job {
            Job::Arrived(arrival) => {
                arrival.done(false);
                (Some(arrival), None)
            }
            Job::Stored(stored) => (None, self.next_in_lane(stored, onward)),
        }
    }
}
