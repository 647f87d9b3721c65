//! Feeds a group's dispatcher from the broker, and tells the broker how far the group has come.

mod barrier;
mod earlier;
mod group;
mod intake;
mod offsets;
mod partition;
mod pruning;
mod start;
mod target;
mod unknown;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

pub use group::Group;
use parking_lot::Mutex;
pub(crate) use pruning::prune_marks;
pub(crate) use target::DOWNSTREAM;
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
};
use tracing::Instrument as _;

use self::partition::{Partition, save_offsets};
use crate::{
    Error, Result, Transport,
    dispatch::{Arrival, BUFFER_BYTES, Context, Dispatcher, join_all, weight},
    message::{Kind, Message, Registration},
    relaying::{WINDOW_BYTES, local_relay_of},
    retry::Backoff,
    router::{Resolution, Router},
    store::{QueueId, Role, Store, StreamId, Tx, transact},
    transport::{Assignment, Delivery, Membership, Question, Subscription},
};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a shutdown waits for a broker that may be down. The group then notices by its session timeout.
const LEAVE_DEADLINE: Duration = Duration::from_secs(5);

type TopicPartition = (Arc<str>, i32);

/// A group that the database knows. Each generation makes an [`Inbox`] of it.
pub(crate) struct RegisteredGroup {
    pub queue: QueueId,
    pub settings: Group,
    router: Arc<Router>,
}

pub(crate) struct Inbox {
    pub dispatcher: Arc<Dispatcher>,
    transport: Transport,
    topics: Vec<String>,
    longest_timeout: Duration,
    /// Some of its messages were handled before a rewind.
    rebuilding: AtomicBool,
    buffer: Arc<Semaphore>,
    buffer_size: usize,
    /// What a record weighs for each of its bytes.
    scale: usize,
    received: AtomicU64,
    joined: Arc<AtomicBool>,
    partitions: Mutex<HashMap<TopicPartition, Arc<Partition>>>,
}

impl RegisteredGroup {
    /// Tells the group's other binaries what this one handles.
    pub(crate) async fn register(
        store: &Store,
        group: Group,
        router: Router,
        reads_log: bool,
    ) -> Result<Self> {
        let (policy, ours) = (&group.policy, router.registrations());
        let (queue, all) = transact!(store, Write, |tx| {
            let queue = register(&mut tx, &policy.name, &ours, reads_log).await?;
            (queue, tx.routes(queue).await?)
        })?;
        router.log(&policy.name);
        for (topic, route) in all.iter().filter(|route| !ours.contains(route)) {
            let kind = match route {
                Registration::Type(event_type) => Kind::Event { event_type, version: None },
                Registration::AnyType => Kind::Event { event_type: "", version: None },
                Registration::Tombstones => Kind::Tombstone,
            };
            if matches!(router.resolve(topic, kind), Resolution::UnknownType | Resolution::IgnoredRest) {
                let group = &*policy.name;
                tracing::warn!(
                    group,
                    topic,
                    ?route,
                    "only another binary of the group handles this; it will wait"
                );
            }
        }
        Ok(Self { queue, settings: group, router: Arc::new(router) })
    }

    pub(crate) async fn register_again(&self, tx: &mut Tx<'_>, reads_log: bool) -> sqlx::Result<QueueId> {
        register(tx, &self.settings.policy.name, &self.router.registrations(), reads_log).await
    }

    pub(crate) fn start(&self, context: Arc<Context>, queue: QueueId, transport: Transport) -> Inbox {
        // A local group's buffer is its relay's window, and must count as crowded before that is full.
        let (buffer_size, scale) = match transport.is_local() {
            true => (Semaphore::MAX_PERMITS, BUFFER_BYTES / WINDOW_BYTES),
            false => (BUFFER_BYTES, 1),
        };
        let handlers =
            target::Handlers::new(context.clone(), queue, self.settings.clone(), self.router.clone());
        Inbox {
            transport,
            topics: self.router.topics(),
            longest_timeout: self.router.longest_timeout(self.settings.policy.timeout),
            rebuilding: AtomicBool::new(false),
            buffer: Arc::new(Semaphore::new(buffer_size)),
            buffer_size,
            scale,
            received: AtomicU64::new(0),
            joined: Arc::default(),
            partitions: Mutex::default(),
            dispatcher: Dispatcher::new(context, queue, self.settings.policy.clone(), handlers),
        }
    }
}

async fn register(
    tx: &mut Tx<'_>,
    name: &str,
    routes: &[(String, Registration)],
    reads_log: bool,
) -> sqlx::Result<QueueId> {
    let queue = tx.register(Role::Group, name).await?;
    let before = tx.routes(queue).await?;
    tx.add_routes(queue, routes).await?;
    if reads_log && let Some(relay) = tx.find_queue(Role::Relay, &local_relay_of(name)).await? {
        let gained =
            routes.iter().map(|(topic, _)| &**topic).filter(|topic| before.iter().all(|had| had.0 != *topic));
        tx.gain_topics(queue, relay, gained.collect()).await?;
    }
    tx.set_reads_log(queue, reads_log).await.map(|()| queue)
}

impl Inbox {
    pub(crate) fn is_local(&self) -> bool {
        self.transport.is_local()
    }

    /// Whether a record has come that is not yet handled or stored.
    pub(crate) fn has_arrivals(&self) -> bool {
        self.buffer.available_permits() < self.buffer_size
    }

    pub(crate) fn received(&self) -> u64 {
        self.received.load(Relaxed)
    }

    /// Whether the transport has let it in, so that silence means that there is nothing to read.
    pub(crate) fn has_joined(&self) -> bool {
        self.joined.load(Relaxed)
    }

    pub(crate) async fn run(self: Arc<Self>) -> Result<()> {
        let span = tracing::info_span!("group", name = &*self.dispatcher.policy.name);
        async { tokio::try_join!(self.dispatcher.clone().run(), self.consume()).map(drop) }
            .instrument(span)
            .await
    }

    async fn consume(&self) -> Result<()> {
        let Dispatcher { context, policy, .. } = &*self.dispatcher;
        let handover = self.longest_timeout + context.process.lease;
        let (questions, asks) = mpsc::channel(1);
        let membership = Membership {
            group: &policy.name,
            topics: &self.topics,
            handover,
            questions,
            joined: self.joined.clone(),
            health: &context.health,
        };
        let Subscription { mut deliveries, left } = self.transport.0.subscribe(membership)?;
        let mut handovers = JoinSet::new();
        tokio::select! {
            () = context.stop.cancelled() => {}
            error = self.take_in(&mut deliveries, &mut handovers) => return Err(error),
            never = self.save_progress() => never,
            error = self.give_bookmarks(asks) => return Err(error),
        }
        join_all(handovers).await?;
        drop(deliveries);
        let _ = tokio::time::timeout(LEAVE_DEADLINE, left).await;
        Ok(())
    }

    async fn take_in(
        &self,
        deliveries: &mut mpsc::Receiver<Vec<Delivery>>,
        handovers: &mut JoinSet<()>,
    ) -> Error {
        while let Some(batch) = deliveries.recv().await {
            let at = Instant::now();
            self.received.fetch_add(batch.len() as u64, Relaxed);
            let mut arrivals = Vec::new();
            for delivery in batch {
                let Some(partition) = self.partition_of(&delivery, handovers).await else { continue };
                let weight = delivery.record.as_ref().map_or(0, |record| weight(record.size() * self.scale));
                if self.buffer.available_permits() < weight {
                    self.submit(&mut arrivals).await;
                }
                let Ok(room) = self.buffer.clone().acquire_many_owned(weight as u32).await else { continue };
                let Delivery { record, origin, leader_epoch, log_start, waits_for, assignment } = delivery;
                let mut message = record.map(|record| Message::read(record, origin));
                message.iter_mut().for_each(|message| self.dispatcher.target().read(message));
                let ticket =
                    partition.receive(origin.offset, leader_epoch, log_start, message.as_deref()).await;
                if let Some((ticket, mut message)) = ticket.zip(message) {
                    partition.relate(&mut message, &self.transport);
                    let (stream, feed) = (partition.stream(), partition);
                    arrivals.push(Arrival { message, stream, feed, ticket, room: Some(room), at });
                }
                if let Some(barrier) = waits_for {
                    let (dispatcher, transport) = (self.dispatcher.clone(), self.transport.clone());
                    handovers
                        .spawn(barrier::wait(dispatcher, transport, assignment, barrier).in_current_span());
                }
            }
            self.submit(&mut arrivals).await;
            if let Some(Err(ended)) = handovers.try_join_next() {
                return Error::task(ended);
            }
        }
        Error::Task("the broker's consumer has ended".into())
    }

    /// `None` if the partition has been taken away.
    async fn partition_of(&self, delivery: &Delivery, handovers: &mut JoinSet<()>) -> Option<Arc<Partition>> {
        let Delivery { assignment, origin, .. } = delivery;
        let key = (assignment.topic.clone(), origin.partition);
        let known = self.partitions.lock().get(&key).filter(|known| known.is_of(assignment)).cloned();
        if known.is_some() {
            return known;
        }
        let in_use = assignment.begin_use()?;
        let stream = self.stream_of(assignment).await?;
        let partition =
            Partition::take_over(self.dispatcher.clone(), assignment.clone(), stream, *origin).await?;
        handovers.spawn(partition.clone().hand_over(in_use).in_current_span());
        self.partitions.lock().insert(key, partition.clone());
        Some(partition)
    }

    /// A source, or the log, can deliver a topic that the group has no route on.
    async fn stream_of(&self, assignment: &Assignment) -> Option<StreamId> {
        let (Dispatcher { context, queue, .. }, topic) = (&*self.dispatcher, &*assignment.topic);
        let find =
            |all: Vec<(String, StreamId)>| all.into_iter().find(|(name, _)| name == topic).map(|(_, id)| id);
        let look_up = || async {
            transact!(context.store, Write, |tx| {
                self.rebuilding.fetch_or(tx.has_earlier_marks(*queue).await?, Relaxed);
                match find(tx.streams(*queue).await?) {
                    None => {
                        tx.add_stream(*queue, topic).await?;
                        find(tx.streams(*queue).await?)
                    }
                    known => known,
                }
            })
        };
        Backoff::until_done("add a topic", &assignment.revoked, look_up).await?
    }

    /// Together, so that a handler of batches finds them together.
    async fn submit(&self, arrivals: &mut Vec<Arrival>) {
        let unfinished = |Arrival { message, .. }: &Arrival| {
            let partitions = self.partitions.lock();
            partitions
                .get(&(message.record.topic.clone(), message.origin.partition))
                .map_or_default(|it| it.unfinished())
        };
        if !arrivals.is_empty()
            && earlier::sift_imported(&self.dispatcher, arrivals).await.is_some()
            && earlier::note_overtaken(&self.dispatcher, arrivals, unfinished).await.is_some()
            && earlier::sift_formerly_marked(&self.dispatcher, arrivals).await.is_some()
            && (!self.rebuilding.load(Relaxed)
                || earlier::note_rewound(&self.dispatcher, arrivals).await.is_some())
        {
            self.dispatcher.submit(arrivals.drain(..));
        }
    }

    /// Ends only if the group cannot know where to go on.
    async fn give_bookmarks(&self, mut asks: mpsc::Receiver<Question>) -> Error {
        let Dispatcher { context, queue, policy, .. } = &*self.dispatcher;
        while let Some((topics, reply)) = asks.recv().await {
            let read = || start::starts(context, (*queue, &policy.name), &topics);
            match Backoff::until_done("read the group's offsets", &context.stop, read).await {
                Some(Ok(bookmarks)) => _ = reply.send(bookmarks),
                Some(Err(refusal)) => return Error::Refused(refusal),
                None => {}
            }
        }
        std::future::pending().await
    }

    async fn save_progress(&self) -> ! {
        loop {
            tokio::time::sleep(SAVE_INTERVAL).await;
            let partitions: Vec<_> = self.partitions.lock().values().cloned().collect();
            save_offsets(&self.dispatcher, &partitions, false).await;
        }
    }
}
