//! The dispatching processor: runs messages, one at a time per key and keys side by side, and stores those
//! that cannot finish now. A group feeds it from the broker; a relay uses it for what it could not send.

mod apart;
mod attempt;
mod batch;
mod board;
mod claims;
mod forming;
mod gathered;
mod idle;
mod intake;
mod job;
mod landing;
mod lanes;
mod outages;
mod plan;
mod session;
mod settle;
mod stepwise;
mod unknown;
mod worker;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

pub(crate) use apart::FRESH;
use futures_util::future::BoxFuture;
pub(crate) use intake::Intake;
pub(crate) use job::{Arrival, BUFFER_BYTES, Feed, weight};
use parking_lot::Mutex;
pub(crate) use plan::DOWNSTREAM;
pub(crate) use stepwise::Watcher;
use tokio::{
    sync::{Notify, RwLock, Semaphore},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use self::{
    board::Board,
    forming::Forming,
    job::{Queued, Stored},
    lanes::Lanes,
    plan::Plan,
    unknown::Registered,
};
use crate::{
    Error, HandlerResult, Outbox, Result, Retry,
    draft::attempt::Salt,
    handler::Call,
    message::{Kind, Message, digest},
    observe::{Health, Stats},
    pipeline::Pipeline,
    router::{Fit, Options, Resolution, RouteId, Router},
    store::{Basis, Process, Queue, QueueId, Role, Salts, Store, Witnesses},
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
    /// Shared by running handlers; taken whole by one that is suspected of killing the process.
    pub company: Arc<RwLock<()>>,
}

/// What runs a queue's messages.
pub(crate) trait Target: Send + Sync {
    fn resolve_from(&self, topic: &str, kind: Kind<'_>, source: Option<&str>) -> Resolution;
    fn takes_transaction(&self, route: RouteId) -> bool;

    fn fit(&self, _message: &Message) -> Fit {
        Fit::ByType
    }

    /// A handler's name and options. A relay's sending has none.
    fn about(&self, _route: RouteId) -> Option<(&str, &Options)> {
        None
    }

    fn call<'a, 'c>(&'a self, route: RouteId, call: Call<'a, 'c>) -> BoxFuture<'a, HandlerResult>;
}

impl Target for Router {
    fn resolve_from(&self, topic: &str, kind: Kind<'_>, source: Option<&str>) -> Resolution {
        self.resolve_from(topic, kind, source)
    }

    fn fit(&self, message: &Message) -> Fit {
        self.fit(message)
    }

    fn about(&self, route: RouteId) -> Option<(&str, &Options)> {
        Some((self.route(route).name(), self.route(route).options()))
    }

    fn takes_transaction(&self, route: RouteId) -> bool {
        self.route(route).takes_transaction()
    }

    fn call<'a, 'c>(&'a self, route: RouteId, call: Call<'a, 'c>) -> BoxFuture<'a, HandlerResult> {
        self.route(route).call(call)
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
    pub intake: Intake,
    pub pipeline: Pipeline,
}

pub(crate) struct Dispatcher {
    pub context: Arc<Context>,
    pub queue: QueueId,
    pub policy: Policy,
    /// The queue as users name it.
    known_as: Queue,
    salts: Salts,
    target: Arc<dyn Target>,
    board: Board,
    forming: Forming,
    lanes: Mutex<Lanes>,
    /// Rung when there may be more to claim.
    look_again: Notify,
    registered: Registered,
    /// Workers that may be telling steps of dead messages, so that a slow sink leaves the rest to handlers.
    burials: Semaphore,
    /// Why the last message was stored without a call.
    last_reason: Mutex<Option<String>>,
    /// Set only by the test kit.
    watcher: OnceLock<Arc<dyn Watcher>>,
}

impl Dispatcher {
    pub(crate) fn new(
        context: Arc<Context>,
        queue: QueueId,
        policy: Policy,
        target: Arc<dyn Target>,
    ) -> Arc<Self> {
        let own = |salt: uuid::Uuid| digest(&[policy.name.as_bytes(), salt.as_bytes()]);
        Arc::new(Self {
            burials: Semaphore::new(policy.concurrency.div_ceil(4)),
            board: Board::new(policy.concurrency),
            known_as: Queue::of(policy.role.as_str(), policy.name.to_string()),
            salts: Salts { first: own(context.salts.first), again: own(context.salts.again) },
            context,
            queue,
            policy,
            target,
            forming: Forming::default(),
            lanes: Mutex::default(),
            look_again: Notify::new(),
            registered: Registered::default(),
            last_reason: Mutex::default(),
            watcher: OnceLock::new(),
        })
    }

    /// What a mark rests on just now.
    pub(crate) fn basis(&self) -> Basis {
        self.context.witnesses.basis(self.queue)
    }

    /// Says that a transaction has committed this one's mark.
    fn marked(&self, arrival: &Arrival) {
        self.context.witnesses.note(arrival.stream, arrival.message.mark);
    }

    /// What SQL in its handler's transaction makes the ids of events from.
    fn seed(&self, message: &Message) -> uuid::Uuid {
        self.salt(message).seed(&message.record.topic, message.mark)
    }

    fn salt(&self, message: &Message) -> Salt {
        Salt(if message.salted { self.salts.again } else { self.salts.first })
    }

    /// Reads a record as the group has it.
    pub(crate) fn read(&self, mut message: Arc<Message>) -> Arc<Message> {
        self.policy.intake.read(&mut message, |message| self.target.fit(message));
        message
    }

    /// Queues messages that have been [read](Self::read), each behind the others of its key.
    pub(crate) fn submit(&self, arrivals: impl IntoIterator<Item = Arrival>) {
        let queue = |arrival: Arrival| {
            let rules =
                if let Plan::Call(rules) = self.plan_message(&arrival.message) { Some(rules) } else { None };
            Queued::new(arrival, rules)
        };
        self.board.submit(arrivals.into_iter().map(queue).collect());
    }

    /// Reads a stored message as it would be read on arrival. Its lane and its mark stay, whatever its id is now.
    fn admit(&self, mut stored: Stored) -> Stored {
        let head = &mut stored.head;
        self.policy.intake.read(&mut head.message, |message| self.target.fit(message));
        let is_unread = head.was_unread() && head.message.has_id && head.message.fault().is_none();
        let message = Arc::make_mut(&mut head.message);
        stored.true_mark = Some(message.mark).filter(|mark| is_unread && *mark != head.mark);
        (message.lane, message.mark) = (stored.claim.lane, head.mark);
        stored
    }

    /// Lets go of queued messages whose partition has been taken away.
    pub(crate) fn sweep(&self) {
        self.board.unpark();
    }

    /// Says that messages have been stored.
    pub(crate) fn wake(&self) {
        self.look_again.notify_one();
    }

    /// Runs until the service stops and the work in flight has finished.
    pub(crate) async fn run(self: Arc<Self>) -> Result<()> {
        let mut workers = JoinSet::new();
        for _ in 0..self.policy.concurrency {
            workers.spawn(tracing::Instrument::in_current_span(self.clone().work()));
        }
        if self.policy.role == Role::Relay {
            let promote = crate::outbox::promote(self.context.store.clone(), self.context.stop.clone());
            workers.spawn(tracing::Instrument::in_current_span(promote));
        }
        tokio::select! {
            finished = join_all(workers) => finished?,
            (never, ..) = async { tokio::join!(self.claim_due(), self.renew_claims(), self.board.probe()) } => never,
        }
        self.release_claims().await;
        Ok(())
    }
}

/// Waits for tasks, and gives up on all of them if one panics.
pub(crate) async fn join_all(mut tasks: JoinSet<()>) -> Result<()> {
    while let Some(ended) = tasks.join_next().await {
        ended.map_err(Error::task)?;
    }
    Ok(())
}
