//! Setting a kit up, and moving it on.

use std::{
    collections::{BTreeSet, HashSet},
    fmt,
    marker::PhantomData,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use chrono::{TimeDelta, Utc};
use sqlx::Pool;

use super::{
    Deliverable, Delivery,
    deliverable::sealed::IntoRecord as _,
    member::Member,
    or_fail,
    watch::{CENTURY, Faults},
};
use crate::{
    Builder, Database, Handlers, Omnibox, Outbox, Record, Transport,
    message::{Message, Origin},
    store::transact,
};

/// Handlers that are still publishing after this many generations of events, or this many events, never stop.
const MOST_ROUNDS: usize = 250;
const MOST_EVENTS: usize = 100_000;

/// A service under test. It stands in for the broker and the clock; the rest is what runs in production.
///
/// Nothing runs in the background: each call runs its messages one at a time, and returns when they are done.
/// Every method panics if the set-up is wrong or the database fails, which fails the test.
pub struct Kit<DB: Database> {
    pub(super) service: Omnibox,
    members: Vec<Member>,
    faults: Arc<Faults>,
    next_offset: i64,
    /// Positions of the log. A transaction that commits late can add one below the others.
    relayed: HashSet<i64>,
    pub(super) asserted: HashSet<i64>,
    database: PhantomData<fn() -> DB>,
}

#[cfg(feature = "sqlite")]
impl Kit<sqlx::Sqlite> {
    /// Like [`new`](Self::new), on a new SQLite database in [memory](super::memory).
    pub async fn in_memory<S: Clone + Send + Sync + 'static>(
        handlers: Handlers<S, sqlx::Sqlite>,
        state: S,
    ) -> Self {
        Self::new(super::memory().await, handlers, state).await
    }
}

impl<DB: Database> Kit<DB> {
    /// Runs these handlers as the group `test`, with the default settings. It creates omnibox's tables.
    pub async fn new<S: Clone + Send + Sync + 'static>(
        pool: Pool<DB>,
        handlers: Handlers<S, DB>,
        state: S,
    ) -> Self {
        Self::from_builder(Omnibox::builder(pool, Transport::local()).consume("test", handlers, state)).await
    }

    /// Runs the groups of a whole service, with their settings and steps. It creates omnibox's tables. The
    /// service's relays do not run, and its transports are not used.
    pub async fn from_builder(service: Builder<DB>) -> Self {
        let (service, faults) = (or_fail(service.migrate().build().await), Arc::<Faults>::default());
        let mut members = Vec::new();
        for group in service.groups() {
            members.push(or_fail(Member::new(&service, group, faults.clone()).await));
        }
        let (relayed, asserted) = Default::default();
        Self { service, members, faults, next_offset: 0, relayed, asserted, database: PhantomData }
    }

    /// The service's pool.
    pub fn pool(&self) -> &Pool<DB> {
        self.service.store().pool().expect("the service was built on this driver")
    }

    /// The service's outbox.
    pub fn outbox(&self) -> Outbox {
        self.service.outbox()
    }

    /// Delivers one event to the one group that consumes its topic. What the handler publishes waits for
    /// [`run_until_idle`](Self::run_until_idle).
    ///
    /// # Panics
    /// If no group consumes the topic, or several do: [`deliver_all`](Self::deliver_all) is for those.
    pub async fn deliver(&mut self, event: impl Deliverable) -> Delivery {
        let record = event.into_record(&|event_type| self.topic_of(event_type));
        let groups = self.members.iter().filter(|member| member.consumes(record.topic())).count();
        assert!(groups < 2, "{groups} groups consume the topic {:?}: use `deliver_all`", record.topic());
        self.deliver_all([record]).await.remove(0)
    }

    /// Delivers events together, so that a batch handler gets them as a batch. Returns, group by group, one
    /// delivery for each event on the group's topics, in the order given.
    ///
    /// # Panics
    /// If no group consumes an event's topic.
    pub async fn deliver_all(&mut self, events: impl IntoIterator<Item: Deliverable>) -> Vec<Delivery> {
        let mut messages = Vec::new();
        for event in events {
            let record = event.into_record(&|event_type| self.topic_of(event_type));
            let consumed = self.members.iter().any(|member| member.consumes(record.topic()));
            assert!(consumed, "no group has a handler on the topic {:?}", record.topic());
            messages.push(self.place(record));
        }
        let mut deliveries = Vec::new();
        for member in &mut self.members {
            let sent = member.send(&messages);
            if !sent.is_empty() {
                deliveries.extend(or_fail(member.run(&self.service).await).drain(sent));
            }
        }
        deliveries
    }

    /// Delivers the same record to the same group again, as a broker may at any time.
    ///
    /// # Panics
    /// If the delivery is another kit's, and this one has no such group on its topic.
    pub async fn redeliver(&mut self, delivery: &Delivery) -> Delivery {
        let Delivery { group, message, .. } = delivery;
        let fits = |member: &&mut Member| member.name() == group && member.consumes(message.record.topic());
        let member = self.members.iter_mut().find(fits).expect("the delivery is not one of this service");
        let sent = member.send(std::slice::from_ref(message));
        or_fail(member.run(&self.service).await).remove(sent.start)
    }

    /// Delivers what has been published to the groups on its topic, then what their handlers publish, and so on.
    /// It also runs what a crash or an `Admin` has left due. Returns all that it did. The clock stands still.
    ///
    /// # Panics
    /// If handlers do not stop publishing to each other.
    pub async fn run_until_idle(&mut self) -> Vec<Delivery> {
        let (mut deliveries, mut cursor) = (Vec::new(), 0);
        for _ in 0..MOST_ROUNDS {
            or_fail(self.service.store().promote_due().await);
            let mut messages = Vec::new();
            for (position, record) in self.log_after(cursor).await {
                cursor = position;
                if self.relayed.insert(position) {
                    messages.push(self.place(record));
                }
            }
            let mut idle = true;
            for member in &mut self.members {
                member.send(&messages);
                let round = or_fail(member.run(&self.service).await);
                idle &= round.is_empty();
                deliveries.extend(round);
            }
            if idle {
                return deliveries;
            }
            if deliveries.len() > MOST_EVENTS {
                break;
            }
        }
        panic!(
            "handlers do not stop publishing to each other: {} deliveries, ending in {:?}",
            deliveries.len(),
            deliveries.last()
        );
    }

    /// Moves the clock in one jump, runs the retries and the delayed events that are then due, and
    /// [runs until idle](Self::run_until_idle). A message that fails again waits for the next jump.
    pub async fn advance(&mut self, by: Duration) -> Vec<Delivery> {
        let shift = TimeDelta::from_std(by.min(CENTURY)).unwrap_or_default();
        or_fail(transact!(self.service.store(), Write, |tx| tx.hasten_delayed(shift).await?));
        let mut deliveries = Vec::new();
        for member in &mut self.members {
            // One by one, in the order in which they failed: their due times are partly random.
            for lane in member.advance(by) {
                or_fail(member.make_due(lane).await);
                deliveries.extend(or_fail(member.run(&self.service).await));
            }
        }
        deliveries.extend(self.run_until_idle().await);
        deliveries
    }

    /// Has the process crash once the next call of a handler has returned. Nothing in its transaction is kept, and
    /// no attempt is spent. The message comes again when the group next runs, unless it runs at most once.
    pub fn crash_before_commit(&mut self) {
        self.faults.crash.store(true, Relaxed);
    }

    /// Has every call of a handler fail as transient, inside the group's steps and before the handler runs.
    pub fn begin_outage(&mut self) {
        self.faults.outage.store(true, Relaxed);
    }

    /// Ends the outage. What it has failed runs again when the clock [moves](Self::advance).
    pub fn end_outage(&mut self) {
        self.faults.outage.store(false, Relaxed);
    }

    /// Gives a record its place on the broker.
    fn place(&mut self, record: Record) -> Arc<Message> {
        let (offset, timestamp) = (self.next_offset, Some(Utc::now().timestamp_millis()));
        self.next_offset += 1;
        Message::read(record, Origin { partition: 0, offset, timestamp })
    }

    fn topic_of(&self, event_type: &str) -> String {
        let topics: BTreeSet<_> =
            self.members.iter().flat_map(|member| member.topics_of(event_type)).collect();
        match topics.first() {
            Some(&topic) if topics.len() == 1 => topic.into(),
            _ => panic!(
                "this version of {event_type:?} names no topic, and the type is handled on {topics:?}: \
                 deliver a `Draft::json(topic, ..)`"
            ),
        }
    }
}

impl<DB: Database> fmt::Debug for Kit<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups: Vec<_> = self.members.iter().map(Member::name).collect();
        f.debug_struct("Kit").field("groups", &groups).finish_non_exhaustive()
    }
}
