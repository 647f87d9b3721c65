//! Runs a queue's messages, one at a time per key and keys side by side, and stores those that cannot finish now.
//!
//! ```text
//! inbox or claimer ──► scheduler ──► executor ──► completer ──► offsets, or the store
//!                          ▲                          │
//!                          └──────── key is free ─────┘
//! ```
//!
//! A group's [`Target`] is its handlers. A relay's is its transport, for the events that it could not send at first.

mod claimer;
mod completer;
mod executor;
mod job;
mod scheduler;
mod target;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub(crate) use executor::FRESH;
pub(crate) use job::{Arrival, Feed};
pub(crate) use scheduler::{BUFFER_BYTES, Downstream, weight};
pub(crate) use target::{Failure, Invocation, Observer, Plan, Rules, Target};
use tokio::{sync::RwLock, task::JoinSet};
use tokio_util::sync::CancellationToken;
use tracing::Instrument as _;

use self::{
    claimer::Claimer,
    completer::Completer,
    executor::Executor,
    job::Job,
    scheduler::{Scheduler, SharedScheduler, Unit},
};
use crate::{
    Error, Outbox, Result, Retry,
    observe::{Health, Stats},
    pipeline::Pipeline,
    retry::Backoff,
    store::{Process, QueueId, Role, Salts, Store, Tx, Witnesses},
};

/// What a relay or a group is given by its service.
#[derive(Clone)]
pub(crate) struct Context {
    pub store: Store,
    pub outbox: Outbox,
    pub stop: CancellationToken,
    pub stats: Stats,
    pub health: Health,
    pub process: Process,
    pub witnesses: Arc<Witnesses>,
    pub salts: Salts,
    /// The transport's name in spans.
    pub system: &'static str,
    /// Shared by running handlers; taken whole by one whose message may have killed the process.
    pub isolation: Arc<RwLock<()>>,
    /// Set only by the test kit.
    pub observer: Option<Arc<dyn Observer>>,
}

impl Context {
    pub(crate) fn is_handling(&self) -> bool {
        self.isolation.try_write().is_err()
    }
}

/// How a queue runs its messages.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub role: Role,
    pub name: Arc<str>,
    pub concurrency: usize,
    pub timeout: Duration,
    pub retry: Retry,
    pub pipeline: Pipeline,
}

/// What the parts of a dispatcher have in common.
struct Shared {
    context: Arc<Context>,
    queue: QueueId,
    policy: Policy,
    target: Box<dyn Target>,
    scheduler: SharedScheduler<Job>,
}

impl Shared {
    fn rules(&self, job: &Job) -> Option<&Rules> {
        job.route().map(|route| &self.target.routes()[route])
    }
}

pub(crate) struct Dispatcher {
    pub context: Arc<Context>,
    pub queue: QueueId,
    pub policy: Policy,
    shared: Arc<Shared>,
    executor: Executor,
    claimer: Arc<Claimer>,
}

impl Dispatcher {
    pub(crate) fn new(
        context: Arc<Context>,
        queue: QueueId,
        policy: Policy,
        target: impl Target + 'static,
    ) -> Arc<Self> {
        let shared = Arc::new(Shared {
            scheduler: SharedScheduler::new(Scheduler::new(policy.concurrency, target.routes().len())),
            context: context.clone(),
            queue,
            policy: policy.clone(),
            target: Box::new(target),
        });
        let claimer = Arc::new(Claimer::new(shared.clone()));
        let executor = Executor::new(shared.clone(), Completer::new(shared.clone(), claimer.clone()));
        Arc::new(Self { context, queue, policy, shared, executor, claimer })
    }

    pub(crate) fn target(&self) -> &dyn Target {
        &*self.shared.target
    }

    /// Schedules messages that the target has [read](Target::read), each behind the others of its key.
    pub(crate) fn submit(&self, arrivals: impl IntoIterator<Item = Arrival>) {
        let jobs = Vec::from_iter(arrivals.into_iter().map(|arrival| Job::live(arrival, self.target())));
        self.shared.scheduler.change(|scheduler| scheduler.add(jobs));
    }

    /// Lets go of scheduled messages whose partition has been taken away.
    pub(crate) fn sweep(&self) {
        self.shared.scheduler.change(Scheduler::unpark);
    }

    /// Says that messages have been stored.
    pub(crate) fn wake(&self) {
        self.claimer.wake();
    }

    /// Whether a stored message is running anywhere, or is due and could run here.
    pub(crate) async fn has_stored_work(&self, tx: &mut Tx<'_>) -> sqlx::Result<bool> {
        let due_times = tx.due_times(self.queue).await?;
        let due = due_times.iter().any(|(needs, due_in)| due_in.is_zero() && self.target().knows(needs));
        Ok(due || tx.is_claimed(self.queue).await?)
    }

    /// Runs until the service stops and the work in flight has finished.
    pub(crate) async fn run(self: Arc<Self>) -> Result<()> {
        let mut workers = JoinSet::new();
        for _ in 0..self.policy.concurrency {
            workers.spawn(self.clone().work().in_current_span());
        }
        tokio::select! {
            finished = join_all(workers) => finished?,
            never = self.claimer.run() => never,
        }
        self.release_claims().await;
        Ok(())
    }

    async fn work(self: Arc<Self>) {
        let (stop, mut backoff) = (&self.context.stop, Backoff::new());
        while let Some(unit) = stop.run_until_cancelled(self.shared.scheduler.next()).await {
            match self.step(unit).await {
                Ok(()) => backoff = Backoff::new(),
                Err(error) => _ = backoff.wait("process a message", &error, stop).await,
            }
        }
    }

    /// Whatever has not been completed, as when the database is out, goes back to the scheduler.
    async fn step(&self, mut unit: Unit<Job>) -> Result<()> {
        let ran = self.executor.run(&mut unit).await;
        self.shared.scheduler.finish(unit);
        ran
    }

    /// Takes each step in turn, with no task of its own, until nothing is scheduled or due. Its clock jumps over the
    /// scheduler's waits, and it does not wait out a database.
    pub(crate) async fn run_until_idle(&self) -> Result<()> {
        let (scheduler, mut now) = (&self.shared.scheduler, Instant::now());
        loop {
            while let Some(unit) = scheduler.change(|scheduler| scheduler.next(now)) {
                self.step(unit).await?;
            }
            self.claimer.claim_due().await?;
            match scheduler.change(|scheduler| scheduler.wakes_at()) {
                _ if self.claimer.has_claims() => {}
                Some(later) => now = later,
                None => return Ok(()),
            }
        }
    }

    /// Lets another replica have our stored messages at once.
    pub(crate) async fn release_claims(&self) {
        self.claimer.release_all().await;
    }
}

/// Waits for tasks, and gives up on all of them if one panics.
pub(crate) async fn join_all(mut tasks: JoinSet<()>) -> Result<()> {
    while let Some(ended) = tasks.join_next().await {
        ended.map_err(Error::task)?;
    }
    Ok(())
}
