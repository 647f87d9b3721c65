//! Takes a job to its end: handled, skipped or stored.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Dispatcher, Patience,
    attempt::{Failed, commit_failure},
    job::{Job, Stored},
};
use crate::{
    Result,
    router::{Resolution, RouteId},
    store::{Access, Fate, Head, Role, Seen, Standing, Tx, Xid, is_statement_timeout, transact},
};

/// How long a worker keeps a connection while there is work for it, and a claim while its lane has more.
const TURN: Duration = Duration::from_millis(250);
/// A message is dead once the process has ended this often with nothing else running.
const MAX_SOLO_RUNS: i32 = 2;

/// What to do with a job.
enum Step {
    Call(RouteId),
    CallInTransaction(RouteId),
    NoHandler(Resolution),
    Settle(Outcome),
}

/// What remains to be written once no handler is running.
enum Outcome {
    /// Handled by a handler that takes no transaction.
    Handled,
    Skipped,
    /// Another transaction has dealt with it.
    NotOurs,
    Keep(Standing),
    /// Its lane goes back in line.
    Yield,
}

/// How a run of transactions on one connection ended.
enum Session {
    /// All committed. The next job, if any, needs something else.
    Committed(Option<Job>),
    Unsettled(Outcome),
    Failed(Failed),
}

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
        let (_alone, _among_others) = match self.policy.role {
            Role::Relay => (None, None),
            Role::Group if job.is_suspect() => (Some(company.write().await), None),
            Role::Group => (None, Some(company.read().await)),
        };
        let mut patience = Patience::new();
        while !stop.is_cancelled() && !job.is_withdrawn() {
            match self.run_job(&mut job).await {
                Ok(next) => return next,
                Err(error) => _ = patience.wait("process a message", &error, stop).await,
            }
        }
        self.abandon(&job)
    }

    /// The broker delivers the message again, or its claim is released as the workers end.
    fn abandon(&self, job: &Job) -> Option<Job> {
        job.is_withdrawn().then(|| self.board.finish(Some(job.message().lane), None)).flatten()
    }

    fn step(&self, job: &Job) -> Step {
        let message = job.message();
        match (job, self.target.resolve(&message.record.topic, message.kind())) {
            (Job::Stored(Stored { spent: true, .. }), _) => Step::Settle(Outcome::Yield),
            (Job::Stored(Stored { head, .. }), _) if head.solo_runs >= MAX_SOLO_RUNS => {
                let reason = "the process ended each time that it ran this message".to_owned();
                tracing::error!(
                    topic = &*message.record.topic,
                    reason,
                    "a message is dead, and holds its key"
                );
                Step::Settle(Outcome::Keep(Standing::untried(job.history(), Fate::Dead, reason)))
            }
            (_, Resolution::Ignored) => Step::Settle(Outcome::Skipped),
            (Job::Arrived(arrival, _), Resolution::Handler(_)) if arrival.receipt.must_store() => {
                Step::Settle(Outcome::Keep(Standing::default()))
            }
            (_, Resolution::Handler(route)) if self.target.takes_transaction(route) => {
                Step::CallInTransaction(route)
            }
            (_, Resolution::Handler(route)) => Step::Call(route),
            (_, resolution) => Step::NoHandler(resolution),
        }
    }

    /// On an error, `job` is the one that has not finished.
    async fn run_job(&self, job: &mut Job) -> Result<Option<Job>> {
        let step = self.step(job);
        if let Job::Stored(Stored { suspect: true, head, .. }) = job
            && let Step::Call(_) | Step::CallInTransaction(_) = step
        {
            // Written first: if the handler kills the process, nothing can be written after.
            transact!(self.context.store, Worker, |tx| tx.set_solo_runs(head, head.solo_runs + 1).await?)?;
        }
        let outcome = match step {
            Step::Settle(outcome) => outcome,
            Step::NoHandler(resolution) => self.without_handler(job, resolution).await?,
            Step::Call(route) => self.without_transaction(job, route).await?,
            Step::CallInTransaction(route) => match self.in_transactions(job, route).await? {
                Session::Committed(next) => return Ok(next),
                Session::Unsettled(outcome) => outcome,
                Session::Failed(failed) => Outcome::Keep(self.judge(job, failed).await?),
            },
        };
        let mut patience = Patience::new();
        let head = loop {
            match self.settle(job, &outcome).await {
                Ok(head) => break head,
                // A success is not run again. A failure is, since it may have been the outage's doing, unless
                // all that was in the way is the lock of its own abandoned statement.
                Err(error) if matches!(outcome, Outcome::Handled) || is_statement_timeout(&error) => {
                    if !patience.wait("record an outcome", &error, &self.context.stop).await {
                        return Err(error);
                    }
                }
                Err(error) => return Err(error),
            }
        };
        match outcome {
            Outcome::Handled => self.succeeded(),
            Outcome::Skipped => self.context.stats.counts().skipped.add(1),
            _ => {}
        }
        Ok(self.finish(job, head))
    }

    async fn without_handler(&self, job: &Job, resolution: Resolution) -> Result<Outcome> {
        let came_at = match job {
            Job::Arrived(arrival, _) => arrival.at,
            Job::Stored(stored) => stored.claimed_at,
        };
        Ok(match self.place_unknown(job.message(), resolution, came_at).await? {
            Some((fate, reason)) => {
                tracing::warn!(topic = &*job.message().record.topic, reason, "a message is stored");
                Outcome::Keep(Standing::untried(job.history(), fate, reason))
            }
            None => Outcome::Skipped,
        })
    }

    /// No connection is held while the handler runs, and the message is marked afterwards.
    async fn without_transaction(&self, job: &Job, route: RouteId) -> Result<Outcome> {
        let seen = transact!(self.context.store, WorkerRead, |tx| match job {
            Job::Arrived(arrival, _) => tx.look_up(self.queue, arrival.stream, &arrival.message).await?,
            Job::Stored(stored) if tx.is_ours(self.queue, stored.claim, &stored.head).await? => Seen::New(()),
            Job::Stored(_) => Seen::Before,
        })?;
        match seen {
            Seen::Before => return Ok(Outcome::NotOurs),
            Seen::KeyHeld => return Ok(Outcome::Keep(Standing::default())),
            Seen::New(()) => {}
        }
        match self.call(job, route, None).await {
            Ok(()) => Ok(Outcome::Handled),
            Err(failed) => self.judge(job, failed).await.map(Outcome::Keep),
        }
    }

    /// Runs this job, and those that are ready after it, on one connection: one transaction each.
    async fn in_transactions(&self, job: &mut Job, mut route: RouteId) -> Result<Session> {
        let mut connection = self.context.store.connect(Access::Handler(self.policy.timeout)).await?;
        let mut tx = connection.begin().await?;
        let began = Instant::now();
        let session = loop {
            if self.context.stop.is_cancelled() || job.is_withdrawn() {
                // It waited for the connection, and is not wanted any more.
                break Session::Committed(self.abandon(job));
            }
            let head = match self.open(&mut tx, job).await? {
                Seen::New(xid) => match self.handle(&mut tx, job, route, xid).await {
                    Ok(head) => head,
                    Err(failed) if failed.cut_short => return Ok(Session::Failed(failed)),
                    Err(failed) => break Session::Failed(failed),
                },
                Seen::KeyHeld => break Session::Unsettled(Outcome::Keep(Standing::default())),
                Seen::Before if matches!(job, Job::Stored(_)) => break Session::Unsettled(Outcome::NotOurs),
                Seen::Before => {
                    // Nothing was written, so the transaction can serve the next message.
                    self.context.stats.counts().duplicates.add(1);
                    None
                }
            };
            let stay = !job.is_suspect() && began.elapsed() < TURN;
            match self.finish(job, head).map(|next| (self.step_if_plain(&next), next)) {
                Some((Some(next_route), next)) if stay => (route, *job) = (next_route, next),
                next => break Session::Committed(next.map(|(_, next)| next)),
            }
        };
        // What is open now is empty, or is to be undone. If this fails the connection is closed, which does that too.
        let broken = tx.rollback().await.is_err();
        Ok(match session {
            Session::Failed(failed) => Session::Failed(Failed { cut_short: broken, ..failed }),
            session => session,
        })
    }

    fn step_if_plain(&self, job: &Job) -> Option<RouteId> {
        if job.is_suspect() {
            return None;
        }
        if let Step::CallInTransaction(route) = self.step(job) { Some(route) } else { None }
    }

    /// Makes the message this transaction's own.
    async fn open(&self, tx: &mut Tx<'_>, job: &Job) -> sqlx::Result<Seen<Xid>> {
        match job {
            Job::Arrived(arrival, _) => tx.mark(self.queue, arrival.stream, &arrival.message).await,
            Job::Stored(stored) => {
                Ok(tx.take(self.queue, stored.claim, &stored.head).await?.map_or(Seen::Before, Seen::New))
            }
        }
    }

    /// Runs the handler and commits. Returns the next head of a stored message's lane.
    async fn handle(
        &self,
        tx: &mut Tx<'_>,
        job: &Job,
        route: RouteId,
        xid: Xid,
    ) -> Result<Option<Head>, Failed> {
        self.call(job, route, Some(tx.for_handler())).await?;
        let head = match job {
            Job::Arrived(..) => None,
            Job::Stored(stored) => tx.advance(self.queue, stored.claim).await.map_err(commit_failure)?,
        };
        tx.commit_and_chain(xid).await.map_err(commit_failure)?;
        self.succeeded();
        Ok(head)
    }

    /// Writes an outcome. Returns the next head of a stored message's lane.
    async fn settle(&self, job: &Job, outcome: &Outcome) -> Result<Option<Head>> {
        let (store, queue) = (&self.context.store, self.queue);
        match job {
            Job::Arrived(arrival, _) => {
                match outcome {
                    Outcome::Handled => {
                        transact!(store, Worker, |tx| tx
                            .mark_all(&[(arrival.stream, &arrival.message)])
                            .await?)?;
                    }
                    Outcome::Keep(standing) => self.store_arrival(arrival, standing).await?,
                    Outcome::NotOurs => self.context.stats.counts().duplicates.add(1),
                    Outcome::Skipped | Outcome::Yield => {}
                }
                Ok(None)
            }
            Job::Stored(Stored { claim, head, .. }) => transact!(store, Worker, |tx| match outcome {
                Outcome::Handled | Outcome::Skipped => {
                    tx.take(queue, *claim, head).await?;
                    tx.advance(queue, *claim).await?
                }
                Outcome::NotOurs => {
                    tx.set_solo_runs(head, 0).await?;
                    tx.advance(queue, *claim).await?
                }
                Outcome::Keep(standing) => tx.keep(queue, *claim, head, standing).await?,
                Outcome::Yield => tx
                    .release(queue, *claim, &self.by_topic(&head.message, Fate::needing("")))
                    .await
                    .map(|()| None)?,
            }),
        }
    }

    /// Stores an arrival, and with it those that must now wait behind it.
    async fn store_arrival(&self, arrival: &super::Arrival, standing: &Standing) -> Result<()> {
        let (lane, behind) = (arrival.message.lane, Standing::default());
        let followers =
            if standing.fate == Fate::Unhandled { Vec::new() } else { self.board.followers(lane) };
        let mut all = vec![(arrival.stream, &*arrival.message)];
        all.extend(followers.iter().map(|(stream, message)| (*stream, &**message)));
        let marked = transact!(self.context.store, Worker, |tx| {
            // Only what this transaction marks is stored: in a rebalance another replica may just have succeeded.
            let marked = tx.mark_all(&all).await?;
            let standings = std::iter::once(standing).chain(std::iter::repeat(&behind));
            let messages = all.iter().map(|(_, message)| *message).zip(standings);
            let ours: Vec<_> =
                messages.zip(&marked).filter_map(|(each, ours)| ours.then_some(each)).collect();
            tx.enqueue(self.queue, &ours).await?;
            marked
        })?;
        self.context.stats.counts().duplicates.add(marked.iter().filter(|ours| !**ours).count());
        let followers = self.board.take_followers(lane, followers.len());
        for (each, stored) in std::iter::once(arrival).chain(&followers).zip(marked) {
            each.receipt.done(stored);
        }
        self.wake();
        Ok(())
    }

    /// Lets the job's lane move on, and takes the next job that is ready.
    fn finish(&self, job: &Job, next_head: Option<Head>) -> Option<Job> {
        match (job, next_head) {
            (Job::Arrived(arrival, _), _) => {
                arrival.receipt.done(false);
                self.board.finish(Some(arrival.message.lane), None)
            }
            (&Job::Stored(Stored { claim, claimed_at, .. }), Some(head)) => {
                let (spent, suspect) = (claimed_at.elapsed() > 4 * TURN, false);
                self.board.finish(None, Some(Stored { claim, head, claimed_at, spent, suspect }))
            }
            (Job::Stored(stored), None) => {
                self.claims.lock().remove(&stored.claim);
                self.wake();
                self.board.finish(None, None)
            }
        }
    }
}
