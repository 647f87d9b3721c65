//! Decides what has become of a unit's messages, and writes that: done, to be retried, dead, or to be split.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{
    Failure, Plan, Shared,
    claimer::Claimer,
    job::{Job, Stored},
    scheduler::Unit,
};
use crate::{
    HandlerError, Outcome, Result,
    message::Fault,
    outcome::storable,
    pipeline::DeadLetter,
    retry::Backoff,
    store::{
        Onward, Queue, Seen, Settlement, StoredOutcome, StoredState, Trouble, is_deadlock,
        is_statement_timeout, trouble_in,
    },
};

/// What is still to be written for a unit's messages.
pub(super) enum Completion {
    /// A handler has had them outside a transaction, or has passed them over.
    Finished(Outcome),
    /// No handler is to have them.
    Ignored,
    /// They are stored, and are not as they were read.
    NotOurs,
    /// One for each.
    Store(Vec<StoredOutcome>),
}

pub(super) struct Completer {
    shared: Arc<Shared>,
    claimer: Arc<Claimer>,
    /// Workers that may be telling steps of dead messages, so that a slow sink leaves the rest to handlers.
    dead_letters: Semaphore,
    /// Why the last message was stored without a call.
    last_reason: Mutex<String>,
}

impl Completer {
    pub(super) fn new(shared: Arc<Shared>, claimer: Arc<Claimer>) -> Self {
        let dead_letters = Semaphore::new(shared.policy.concurrency.div_ceil(4));
        Self { shared, claimer, dead_letters, last_reason: Mutex::default() }
    }

    /// Takes out of a unit the copies, which are done, and the messages whose key is held.
    pub(super) fn keep_new(&self, unit: &mut Unit<Job>, seen: &[Seen]) {
        if seen.iter().all(|seen| *seen == Seen::New) {
            return;
        }
        for (job, seen) in std::mem::take(&mut unit.jobs).into_iter().zip(seen) {
            match seen {
                Seen::New => unit.jobs.push(job),
                Seen::KeyHeld => unit.held.push(job),
                Seen::Before => {
                    self.shared.context.stats.counts().duplicates.add(1);
                    job.as_live().inspect(|live| live.done(false));
                }
            }
        }
    }

    /// Says that a unit's effects and marks have committed.
    pub(super) fn committed(&self, unit: &mut Unit<Job>) {
        let context = &self.shared.context;
        unit.jobs[0].as_live().inspect(|live| context.witnesses.note(live.stream, live.message.mark));
        context.stats.counts().committed(unit.jobs.iter().map(|job| &**job.message()));
        unit.drops_rest = !self.claimer.move_on(&unit.jobs, Onward::Next);
        unit.jobs.drain(..).for_each(|job| _ = job.as_live().inspect(|live| live.done(false)));
    }

    /// For messages that are stored without a call, to run in their turn.
    pub(super) fn untried(&self, jobs: &[Job]) -> Completion {
        let Shared { scheduler, target, .. } = &*self.shared;
        Completion::Store(scheduler.look(|scheduler| {
            let outcome = |job: &Job| {
                let out = job.downstream.as_ref().and_then(|downstream| scheduler.outages().out(downstream));
                StoredOutcome {
                    state: StoredState::needing(target.needs(job.message(), out)),
                    ..Default::default()
                }
            };
            jobs.iter().map(outcome).collect()
        }))
    }

    /// For a message whose plan calls no handler.
    pub(super) async fn without_call(&self, job: &Job) -> Result<Completion> {
        let Shared { context, queue, target, .. } = &*self.shared;
        let outcome = match (&job.plan, job.as_stored()) {
            (Plan::Remark(mark), Some(Stored { claim, head, .. })) => {
                return context.store.remark(*queue, *claim, head, *mark).await.map(|()| Completion::NotOurs);
            }
            (Plan::Unreadable(Fault { outcome: outcome @ (Outcome::Skipped | Outcome::Stale), .. }), _) => {
                return Ok(Completion::Finished(*outcome));
            }
            (Plan::Unreadable(fault), _) => self.unreadable(job, fault),
            (Plan::DeadLetter(reason), _) => self.dead_letter(job, reason).await,
            (Plan::Store(state, reason), _) => self.announce(job, state.clone(), reason),
            (Plan::NoHandler, _) => match target.place(job.message(), job.came_at()).await? {
                Some((state, reason)) => self.announce(job, state, &reason),
                None => return Ok(Completion::Ignored),
            },
            _ => return Ok(Completion::Ignored),
        };
        Ok(Completion::Store(vec![outcome]))
    }

    /// `None` if the unit has been split. Nothing is spent if the database is out, which is the error.
    pub(super) async fn failed(&self, unit: &mut Unit<Job>, failure: Failure) -> Result<Option<Completion>> {
        let (context, Failure { mut error, cut_short, entered, escaped }) = (&self.shared.context, failure);
        let trouble = trouble_in(error.causes());
        // In a deadlock, the database might as well have chosen the other to give way.
        if trouble == Some(Trouble::Busy)
            || error.outcome() == Outcome::Failed && error.causes().any(is_deadlock)
        {
            error = HandlerError::transient(error);
        } else if cut_short || trouble == Some(Trouble::Disconnected) {
            context.store.probe().await?;
        }
        if self.shared.target.is_idempotent() {
            unit.put_back_after(1);
        } else if unit.jobs.len() > 1 && !escaped {
            unit.split();
            return Ok(None);
        }
        if let Some(observer) = &context.observer {
            unit.jobs.iter().for_each(|job| observer.failed(job.message(), &error));
        }
        let (message, rules) = (unit.jobs[0].message(), self.shared.rules(&unit.jobs[0]));
        if let outcome @ (Outcome::Skipped | Outcome::Stale) = error.outcome() {
            let (topic, id, reason) =
                (&*message.record.topic, storable(&message.id), message.loggable(&error));
            tracing::debug!(topic, id, ?outcome, reason, "a message is passed over");
            return Ok(Some(Completion::Finished(outcome)));
        }
        if entered && rules.is_some_and(|rules| rules.at_most_once) {
            error = HandlerError::permanent(error);
        }
        Ok(Some(Completion::Store(unit.jobs.iter().map(|job| self.retry(job, &error)).collect())))
    }

    /// Where a failure of its own leaves a message.
    fn retry(&self, job: &Job, error: &HandlerError) -> StoredOutcome {
        let (Shared { context, policy, scheduler, target, .. }, message) = (&*self.shared, job.message());
        let mut outcome =
            self.shared.rules(job).map_or(policy.retry, |rules| rules.retry).after(job.history(), error);
        // Probes are a second apart, which no test should wait for.
        let downstream =
            job.downstream.as_ref().filter(|_| error.is_transient() && context.observer.is_none());
        let waits_for = downstream.map(|downstream| {
            scheduler.change(|scheduler| {
                let begins = scheduler.failed_transiently(downstream, message.lane);
                let out = scheduler.outages().out(downstream).cloned().unwrap_or_else(|| downstream.whole());
                if begins {
                    let what = target.describe(&out).to_string();
                    tracing::warn!(
                        what,
                        "many keys have failed transiently: only probing until one succeeds"
                    );
                }
                out
            })
        });
        if let StoredState::Waiting { needs, .. } = &mut outcome.state {
            *needs = target.needs(message, waits_for.as_ref());
        }
        context.stats.counts().failures.add(1);
        let (topic, id, text) = (&*message.record.topic, storable(&message.id), message.loggable(error));
        let attempts = outcome.attempts;
        match (&outcome.state, error.outcome()) {
            (StoredState::Dead, _) => tracing::error!(topic, id, attempts, error = text, "a message is dead"),
            (_, Outcome::RetryAfter(delay)) => {
                tracing::debug!(topic, id, ?delay, reason = text, "a message is put off")
            }
            _ => tracing::warn!(topic, id, attempts, error = text, "a message failed, and will be retried"),
        }
        StoredOutcome { state: self.refine(job, self.timed(job, outcome.state)), ..outcome }
    }

    fn unreadable(&self, job: &Job, Fault { outcome, reason }: &Fault) -> StoredOutcome {
        // The reason may quote the payload, so it is stored and not logged.
        let topic = &*job.message().record.topic;
        let outcome = if let Outcome::Transient | Outcome::RetryAfter(_) = outcome {
            tracing::warn!(topic, "a message waits: a hook cannot read it just now");
            self.shared
                .policy
                .retry
                .after(job.history(), &HandlerError::from(reason.clone()).with_outcome(*outcome))
        } else {
            tracing::error!(topic, "a message is dead: it cannot be read, or may be a copy");
            StoredOutcome::untried(job.history(), StoredState::Dead, storable(reason))
        };
        StoredOutcome { state: self.refine(job, self.timed(job, outcome.state)), ..outcome }
    }

    /// Tells the pipeline's steps of a dead message, for as long as it takes them to hear it.
    async fn dead_letter(&self, job: &Job, reason: &str) -> StoredOutcome {
        let (Shared { context, policy, .. }, message) = (&*self.shared, job.message());
        let (attempts, failures) = job.history();
        let later = StoredState::Dying(policy.retry.transient_delay(failures));
        let Ok(_turn) = self.dead_letters.try_acquire() else {
            return StoredOutcome::untried((attempts, failures), later, reason.into());
        };
        let (queue, id, record) =
            (&Queue::of(policy.role.as_str(), policy.name.to_string()), &*message.id, &message.record);
        let letter = DeadLetter { queue, id, record, attempts: attempts.unsigned_abs(), reason };
        let told = context.stop.run_until_cancelled(policy.pipeline.dead_letter(&letter)).await;
        let (state, failures) = match told.unwrap_or_else(|| Err("the service is stopping".into())) {
            Ok(()) => (self.dead(job), failures),
            Err(error) => {
                tracing::warn!(
                    error = message.loggable(&error),
                    "a step did not take a dead message; will try again"
                );
                (self.timed(job, later), failures.saturating_add(1))
            }
        };
        StoredOutcome::untried((attempts, failures), state, reason.into())
    }

    /// Logs that a message is stored for a reason that is no handler's error.
    fn announce(&self, job: &Job, state: StoredState, reason: &str) -> StoredOutcome {
        let topic = &*job.message().record.topic;
        if state == StoredState::Dead {
            tracing::error!(topic, reason, "a message is dead");
        } else if std::mem::replace(&mut *self.last_reason.lock(), reason.into()) != reason {
            // A backlog of one unknown version would otherwise log a line for each message.
            tracing::warn!(topic, reason, "messages are being stored");
        }
        StoredOutcome::untried(job.history(), self.refine(job, state), reason.into())
    }

    /// What a state comes to in this queue.
    pub(super) fn refine(&self, job: &Job, state: StoredState) -> StoredState {
        match state {
            StoredState::Dead if self.shared.policy.pipeline.is_empty() => self.dead(job),
            StoredState::Dead => StoredState::Dying(Duration::ZERO),
            state => state,
        }
    }

    /// The last state of a message that has failed for good.
    fn dead(&self, job: &Job) -> StoredState {
        match self.shared.target.plan(job.message()) {
            Plan::Call(route) if self.shared.target.routes()[route].release_key => StoredState::Released,
            _ => StoredState::Dead,
        }
    }

    /// Leaves the delay after a failure to the test kit's clock.
    fn timed(&self, job: &Job, mut state: StoredState) -> StoredState {
        if let (Some(observer), StoredState::Waiting { delay, .. } | StoredState::Dying(delay)) =
            (&self.shared.context.observer, &mut state)
        {
            *delay = observer.postpone(job.message(), *delay);
        }
        state
    }

    /// Writes it, and takes the messages out of their unit.
    pub(super) async fn complete(&self, unit: &mut Unit<Job>, completion: Completion) -> Result<()> {
        let (context, counts) = (&self.shared.context, self.shared.context.stats.counts());
        let mut backoff = Backoff::new();
        while let Err(error) = self.write(unit, &completion).await {
            // A handler that has finished is not run again for want of its mark. One that has failed is, since that may
            // have been the outage's doing, unless all that is in the way is the lock of its own abandoned statement.
            let persists = matches!(completion, Completion::Finished(_)) || is_statement_timeout(&error);
            if !persists
                || context.witnesses.gone_back.is_cancelled()
                || !backoff.wait("record an outcome", &error, &context.stop).await
            {
                return Err(error);
            }
        }
        match completion {
            // The claimer counts those as it deletes them.
            Completion::Finished(Outcome::Done) if self.shared.target.is_idempotent() => {}
            Completion::Finished(Outcome::Done) => {
                counts.committed(unit.jobs.iter().map(|job| &**job.message()))
            }
            Completion::Finished(Outcome::Stale) => counts.stale.add(unit.jobs.len()),
            Completion::Finished(_) | Completion::Ignored => counts.skipped.add(unit.jobs.len()),
            Completion::NotOurs | Completion::Store(_) => {}
        }
        if let (Completion::Ignored, Some(observer), Some(live)) =
            (completion, &context.observer, unit.jobs[0].as_live())
        {
            observer.ignored(&live.message);
        }
        unit.jobs.clear();
        Ok(())
    }

    async fn write(&self, unit: &mut Unit<Job>, completion: &Completion) -> Result<()> {
        let Some(first) = unit.jobs[0].as_stored() else {
            return self.write_live(&unit.jobs, completion).await;
        };
        let settlement = match completion {
            Completion::Finished(_) | Completion::Ignored => Settlement::Delete,
            Completion::NotOurs => Settlement::Leave,
            Completion::Store(outcomes) => Settlement::Keep(outcomes),
        };
        let heads = Vec::from_iter(unit.jobs.iter().filter_map(Job::as_stored).map(|stored| &stored.head));
        let onward = self.claimer.settle(first.claim, &heads, settlement).await?;
        unit.drops_rest = !self.claimer.move_on(&unit.jobs, onward);
        Ok(())
    }

    async fn write_live(&self, jobs: &[Job], completion: &Completion) -> Result<()> {
        let (Shared { context, queue, .. }, live) = (&*self.shared, || jobs.iter().filter_map(Job::as_live));
        let outcomes = match completion {
            Completion::Finished(_) => &[][..],
            Completion::Store(outcomes) => outcomes,
            Completion::Ignored | Completion::NotOurs => {
                live().for_each(|live| live.done(false));
                return Ok(());
            }
        };
        let messages = Vec::from_iter(live().map(|live| (live.stream, &*live.message)));
        let are_new = context
            .store
            .mark_and_store(*queue, context.witnesses.basis(*queue), &messages, outcomes)
            .await?;
        if let Some((first, _)) = live().zip(&are_new).find(|(_, is_new)| **is_new) {
            context.witnesses.note(first.stream, first.message.mark);
        }
        if !outcomes.is_empty() {
            context.stats.counts().duplicates.add(are_new.iter().filter(|is_new| !**is_new).count());
            self.claimer.wake();
        }
        live().zip(are_new).for_each(|(live, is_new)| live.done(is_new && !outcomes.is_empty()));
        Ok(())
    }
}
