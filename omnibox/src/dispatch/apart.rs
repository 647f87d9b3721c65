//! Runs handlers that take no transaction. No connection is held meanwhile, and a message is marked afterwards.

use std::{
    task::Poll,
    time::{Duration, Instant},
};

use super::{
    Dispatcher,
    job::{Job, Queued, Running},
    plan::{Plan, Rules},
    session::Session,
    settle::Verdict,
    worker::TURN,
};
use crate::{
    Outcome, Result,
    store::{Role, Seen, transact},
};

/// A relay sends what it has read this lately without asking again whether it is still stored.
pub(crate) const FRESH: Duration = Duration::from_millis(250);

impl Dispatcher {
    pub(super) async fn apart(&self, job: &mut Job, rules: &mut Rules) -> Result<Session> {
        let (began, mut seen) = (Instant::now(), self.look_up(job).await?);
        loop {
            match seen {
                Seen::Before => return Ok(Session::Unsettled(Verdict::NotOurs)),
                Seen::KeyHeld => return Ok(Session::Unsettled(Verdict::Behind)),
                Seen::New => {}
            }
            // Tokio keeps the task that our connection has just woken for this thread, which may now block.
            step_back().await;
            job.begin_call();
            if let Err(failed) = self.call((job.message(), &[]), job.history().0, rules, None).await {
                return Ok(Session::Failed(failed));
            }
            let Some(next) = self.mark_and_go_on(job, began).await else {
                return Ok(Session::Unsettled(Verdict::Finished(Outcome::Done)));
            };
            (*job, *rules, seen) = (Job::Arrived(next.0), next.1, next.2);
            if self.context.stop.is_cancelled() || job.is_withdrawn() {
                return Ok(Session::Committed(self.abandon(job)));
            }
        }
    }

    async fn look_up(&self, job: &Job) -> Result<Seen> {
        match job {
            Job::Stored(stored) if self.policy.role == Role::Relay && stored.read_at.elapsed() < FRESH => {
                Ok(Seen::New)
            }
            _ => transact!(self.context.store, WorkerRead, |tx| match job {
                Job::Arrived(arrival) => tx.look_up(self.basis(), arrival.stream, &arrival.message).await?,
                Job::Stored(stored) if tx.is_ours(self.queue, stored.claim, &stored.head).await? => Seen::New,
                Job::Stored(_) => Seen::Before,
            }),
        }
    }

    /// Finishes an arrival in the round trip that looks the next one up, where one is ready. On `None` the job has yet to
    /// be settled, which also waits out whatever went wrong here.
    async fn mark_and_go_on(&self, job: &Job, began: Instant) -> Option<(Running, Rules, Seen)> {
        let (Job::Arrived(done), store) = (job, &self.context.store) else { return None };
        let rules_of = |next: &Queued| match self.plan_arrival(next) {
            Plan::Call(rules) if !rules.transaction && store.can_mark_ahead(next.stream) => Some(rules),
            _ => None,
        };
        let witness = self.context.witnesses.last_mark()?;
        let (next, rules) =
            self.board.take_ahead(|next| rules_of(next).filter(|_| began.elapsed() < TURN))?;
        let both = [done, &next].map(|each| (each.stream, &*each.message));
        let Ok(seen) = store.mark_and_look_up(self.queue, both, witness).await else {
            self.board.put_back(next);
            return None;
        };
        self.marked(done);
        self.succeeded(std::slice::from_ref(job.message()));
        self.release(job);
        Some((next, rules, seen))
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
