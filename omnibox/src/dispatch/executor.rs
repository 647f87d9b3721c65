//! Runs one unit: begin, mark or take its messages, call the handler, commit.

use std::{
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use super::{
    Failure, Invocation, Rules, Shared,
    completer::{Completer, Completion},
    job::{Job, Source},
    scheduler::{Action, Schedulable as _, Unit},
};
use crate::{
    Outcome, Result,
    store::{Access, Ahead, Seen, Session, StoredOutcome, StoredState},
};

/// How long a worker keeps a connection while there is work for it.
const TURN: Duration = Duration::from_millis(250);
/// An idempotent target is called for what has been read this lately, without asking again whether it is still stored.
pub(crate) const FRESH: Duration = Duration::from_millis(250);

pub(super) struct Executor {
    shared: Arc<Shared>,
    completer: Completer,
}

/// What is left to do for a unit once its connection has been given back.
type Ending = Result<Option<Completion>, Failure>;

impl Executor {
    pub(super) fn new(shared: Arc<Shared>, completer: Completer) -> Self {
        Self { shared, completer }
    }

    /// It may go on to other units that can use the same connection. `unit` is then the last of them.
    pub(super) async fn run(&self, unit: &mut Unit<Job>) -> Result<()> {
        let Shared { context, target, .. } = &*self.shared;
        let _isolation = match unit.jobs.first() {
            _ if target.is_idempotent() => (None, None),
            Some(first) if first.is_isolated() => (Some(context.isolation.write().await), None),
            _ => (None, Some(context.isolation.read().await)),
        };
        unit.jobs.retain_mut(Job::begin);
        let Some(first) = unit.jobs.first().filter(|_| !context.stop.is_cancelled()) else { return Ok(()) };
        let completion = match (unit.action, first.route()) {
            (Action::Store, _) => Some(self.completer.untried(&unit.jobs)),
            (Action::Run, None) => Some(self.completer.without_call(first).await?),
            (Action::Run, Some(route)) => match self.in_session(unit, &target.routes()[route]).await? {
                Ok(completion) => completion,
                Err(failure) => self.completer.failed(unit, failure).await?,
            },
        };
        match completion {
            Some(completion) => self.completer.complete(unit, completion).await,
            None => Ok(()),
        }
    }

    async fn in_session(&self, unit: &mut Unit<Job>, rules: &Rules) -> Result<Ending> {
        let Shared { context, queue, scheduler, .. } = &*self.shared;
        if !self.write_attempt(&mut unit.jobs[0], rules).await? {
            return Ok(Ok(Some(Completion::NotOurs)));
        }
        let mut connection = match rules.transaction {
            true => Some(context.store.connect(Access::Handler(rules.timeout)).await?),
            false => None,
        };
        let mut session = Session::begin(&context.store, *queue, connection.as_mut()).await?;
        if rules.batch_size > 1 {
            scheduler.change(|scheduler| scheduler.fill(unit, Instant::now()));
        }
        Ok(match self.run_units(&mut session, unit, rules).await? {
            Err(failure) if failure.cut_short => Err(failure),
            ending => {
                // What is open now is empty, or is to be undone.
                let is_broken = session.roll_back().await.is_err();
                ending.map_err(|failure| Failure { cut_short: is_broken, ..failure })
            }
        })
    }

    /// Writes what must be known if the process does not outlive the call. Returns whether to make it.
    async fn write_attempt(&self, job: &mut Job, rules: &Rules) -> Result<bool> {
        let (Shared { context, queue, .. }, (attempts, failures)) = (&*self.shared, job.history());
        let dead = rules.at_most_once.then(|| self.completer.refine(job, StoredState::Dead));
        let Source::Stored(stored) = &mut job.source else { return Ok(true) };
        match dead {
            // The database went out between the writing and the call.
            Some(_) if stored.attempt_written => {}
            Some(dead) => {
                let reason = "it runs at most once, and its one run has not been seen to finish";
                let outcome = StoredOutcome::untried((attempts + 1, failures), dead, reason.into());
                stored.attempt_written =
                    context.store.spend(*queue, stored.claim, &stored.head, &outcome).await?;
                return Ok(stored.attempt_written);
            }
            None if stored.isolated => context.store.count_solo_run(&stored.head).await?,
            None => {}
        }
        Ok(true)
    }

    async fn run_units(
        &self,
        session: &mut Session<'_>,
        unit: &mut Unit<Job>,
        rules: &Rules,
    ) -> Result<Ending> {
        let Shared { context, scheduler, .. } = &*self.shared;
        let (began, mut seen_ahead) = (Instant::now(), None);
        let goes_on = !unit.jobs[0].is_isolated() && !rules.at_most_once && rules.batch_size == 1;
        let can_follow = |next: &Job| {
            let own = self.shared.rules(next).filter(|own| !own.at_most_once);
            own.is_some_and(|own| {
                (own.transaction, own.timeout, own.batch_size) == (rules.transaction, rules.timeout, 1)
            }) && goes_on
                && !next.is_isolated()
                && began.elapsed() < TURN
        };
        loop {
            // It has waited for the connection, and may not be wanted any more.
            unit.jobs.retain_mut(Job::begin);
            if unit.jobs.is_empty() || context.stop.is_cancelled() && !rules.at_most_once {
                return Ok(Ok(None));
            }
            let seen = match seen_ahead.take() {
                Some(seen) => vec![seen],
                None => match self.open(session, &unit.jobs).await? {
                    Some(seen) => seen,
                    None => return Ok(Ok(Some(Completion::NotOurs))),
                },
            };
            self.completer.keep_new(unit, &seen);
            let mut next = None;
            if !unit.jobs.is_empty() {
                if let Err(failure) = self.call(session, unit).await {
                    return Ok(Err(failure));
                }
                // The commit takes the next live message's mark along, which saves that a round trip.
                let marks_ahead = |job: &Job| job.as_live().is_some() && context.store.can_mark_ahead();
                if goes_on && marks_ahead(&unit.jobs[0]) {
                    let wanted = |next: &Job| marks_ahead(next) && can_follow(next);
                    next = scheduler.change(|scheduler| scheduler.next_single(Instant::now(), wanted));
                }
                match self.commit(session, unit, next.as_mut()).await {
                    Ok(seen) => seen_ahead = seen,
                    Err(ending) => {
                        next.into_iter().for_each(|next| scheduler.finish(next));
                        return Ok(ending);
                    }
                }
            } else if !unit.held.is_empty() {
                return Ok(Ok(None));
            }
            let is_spoilt = next.is_some() && seen_ahead.is_none();
            let has_next = scheduler.change(|scheduler| {
                let now = Instant::now();
                scheduler.finish(std::mem::replace(unit, Unit::empty(now)), now);
                next.or_else(|| scheduler.next_single(now, can_follow)).map(|next| *unit = next).is_some()
            });
            if !has_next || is_spoilt {
                return Ok(Ok(None));
            }
        }
    }

    /// Makes the messages this session's own. `None` if they are stored, and another has dealt with them.
    async fn open(&self, session: &mut Session<'_>, jobs: &[Job]) -> Result<Option<Vec<Seen>>> {
        let Shared { context, queue, target, .. } = &*self.shared;
        // A batch has no single cause.
        let seed = if let [only] = jobs { Some(target.seed(only.message())) } else { None };
        let Some(first) = jobs[0].as_stored() else {
            let live = Vec::from_iter(
                jobs.iter().filter_map(Job::as_live).map(|live| (live.stream, &*live.message)),
            );
            return Ok(Some(session.mark(context.witnesses.basis(*queue), &live, seed).await?));
        };
        let heads = Vec::from_iter(jobs.iter().filter_map(Job::as_stored).map(|stored| &stored.head));
        let is_ours = target.is_idempotent() && first.read_at.elapsed() < FRESH
            || session.take(first.claim, &heads, seed).await?;
        Ok(is_ours.then(|| vec![Seen::New; jobs.len()]))
    }

    async fn call(&self, session: &mut Session<'_>, unit: &mut Unit<Job>) -> Result<(), Failure> {
        let Shared { context, scheduler, target, .. } = &*self.shared;
        if !session.has_transaction() {
            // Tokio keeps the task that our connection has just woken for this thread, which may now block.
            step_back().await;
        }
        if let Source::Stored(stored) = &mut unit.jobs[0].source {
            stored.attempt_written = false;
        }
        let (first, messages) =
            (&unit.jobs[0], Vec::from_iter(unit.jobs.iter().map(|job| job.message().clone())));
        let (route, attempt) = (first.route().unwrap_or_default(), first.history().0.unsigned_abs() + 1);
        let rules = &target.routes()[route];
        let _duty = context.health.duty(rules.title.clone(), rules.timeout + context.process.lease);
        let called =
            target.call(Invocation { route, messages: &messages, attempt, tx: session.lend() }).await;
        if let Some(observer) = &context.observer {
            observer.called(&messages, called.is_ok()).await;
        }
        match called {
            Ok(done) => unit.put_back_after(done),
            Err(failure) => {
                let ended = session.inquire(failure.cut_short).await;
                return Err(Failure {
                    cut_short: failure.cut_short,
                    ..ended.map_or(failure, Failure::ended)
                });
            }
        }
        scheduler.change(|scheduler| scheduler.succeeded(unit.jobs.iter().filter_map(Job::downstream)));
        match unit.jobs[0].as_stored().filter(|_| rules.at_most_once) {
            Some(stored) => session.revive(stored.claim).await.map_err(Failure::to_commit),
            None => Ok(()),
        }
    }

    /// Returns what the mark of `next` has found, unless that has failed.
    async fn commit(
        &self,
        session: &mut Session<'_>,
        unit: &mut Unit<Job>,
        next: Option<&mut Unit<Job>>,
    ) -> Result<Option<Seen>, Ending> {
        let Shared { context, target, .. } = &*self.shared;
        let next =
            next.and_then(|next| next.jobs.first_mut()).and_then(|next| next.begin().then_some(&*next));
        let ahead = unit.jobs[0].as_live().zip(next.and_then(Job::as_live)).map(|(last, next)| Ahead {
            last: (last.stream, &last.message),
            next: (next.stream, &next.message),
            seed: target.seed(&next.message),
        });
        let seen = match session.has_transaction() {
            true => session.commit(ahead).await.map_err(|error| Err(Failure::to_commit(error)))?,
            // The completer marks what is not marked here, and waits out whatever has gone wrong.
            false => Some(
                session
                    .mark_afterwards(ahead, &context.witnesses)
                    .await
                    .ok_or(Ok(Some(Completion::Finished(Outcome::Done))))?,
            ),
        };
        self.completer.committed(unit);
        Ok(seen)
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
