//! One consumer group, run by hand.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::{
    Delivery, DeliveryStatus,
    watch::{Faults, Sighting, Watch, same_place},
};
use crate::{
    Omnibox, Result,
    dispatch::{Arrival, Dispatcher, Feed},
    message::{Lane, Message, Registration},
    store::{MessageState, StoredMessage, StreamId, transact},
};

pub(super) struct Member {
    dispatcher: Arc<Dispatcher>,
    watch: Arc<Watch>,
    streams: HashMap<String, StreamId>,
    routes: Vec<(String, Registration)>,
    /// What a broker would still owe the group: it has been sent, and is neither handled nor stored.
    owed: Vec<Arc<Message>>,
}

impl Member {
    pub(super) async fn new(service: &Omnibox, group: &str, faults: Arc<Faults>) -> Result<Self> {
        let watch = Arc::new(Watch::new(faults));
        let dispatcher = service.dispatcher(group, watch.clone()).expect("it is the service's group");
        let queue = dispatcher.queue;
        let (streams, routes) = transact!(dispatcher.context.store, Read, |tx| (
            tx.streams(queue).await?,
            tx.routes(queue).await?
        ))?;
        Ok(Self { dispatcher, watch, streams: streams.into_iter().collect(), routes, owed: Vec::new() })
    }

    pub(super) fn name(&self) -> &str {
        &self.dispatcher.policy.name
    }

    pub(super) fn consumes(&self, topic: &str) -> bool {
        self.streams.contains_key(topic)
    }

    pub(super) fn topics_of(&self, event_type: &str) -> impl Iterator<Item = &str> {
        let route = Registration::Type(event_type.into());
        self.routes.iter().filter(move |(_, each)| *each == route).map(|(topic, _)| topic.as_str())
    }

    /// Queues those on the group's topics, and says where their deliveries will stand in the next run.
    pub(super) fn send(&mut self, messages: &[Arc<Message>]) -> std::ops::Range<usize> {
        let first = self.owed.len();
        let ours = messages.iter().filter(|message| self.streams.contains_key(message.record.topic()));
        self.owed.extend(ours.cloned());
        first..self.owed.len()
    }

    pub(super) fn advance(&self, by: Duration) -> Vec<Lane> {
        self.watch.advance(by)
    }

    pub(super) async fn make_due(&self, lane: Lane) -> Result<()> {
        transact!(self.dispatcher.context.store, Write, |tx| tx.make_due(self.dispatcher.queue, lane).await?)
    }

    /// Runs what is owed and what is due, to the end or to a crash. Returns a delivery for each message that was
    /// owed, in order, and then one for each stored message that ran.
    pub(super) async fn run(&mut self, service: &Omnibox) -> Result<Vec<Delivery>> {
        let newest = self.stored().await?.last().map_or(0, |stored| stored.number);
        let sent: Vec<_> = self.owed.drain(..).map(|message| (message, Done::default())).collect();
        for (message, done) in &sent {
            let (stream, feed) = (self.streams[message.record.topic()], Arc::new(done.clone()));
            let mut message = message.clone();
            self.dispatcher.target().read(&mut message);
            self.dispatcher.submit([Arrival {
                message,
                stream,
                feed,
                ticket: 0,
                room: None,
                at: Instant::now(),
            }]);
        }
        // Dropping the work is what a crash does to it: the database rolls its transaction back.
        let crashed = tokio::select! {
            ran = Box::pin(self.dispatcher.run_until_idle()) => ran.map(|()| false)?,
            () = self.watch.crashed.notified() => true,
        };
        if crashed {
            self.restart(service).await;
        }

        let mut sightings = std::mem::take(&mut *self.watch.sightings.lock());
        let mut stored = self.stored().await?;
        let mut deliveries = Vec::new();
        for (message, done) in sent {
            let seen = take(&mut sightings, |seen| same_place(&seen.message, &message));
            // A row from before belongs to an earlier delivery of the same record.
            let row = take(&mut stored, |row| row.number > newest && same_place(&row.message, &message));
            let mut status = DeliveryStatus::Duplicate;
            if !done.0.load(Relaxed) {
                self.owed.push(message.clone());
                status = DeliveryStatus::Crashed;
            }
            deliveries.push(
                self.report(seen.unwrap_or(Sighting { message, status, outcome: None, error: None }), row),
            );
        }
        for seen in sightings {
            let row = take(&mut stored, |row| same_place(&row.message, &seen.message));
            deliveries.push(self.report(seen, row));
        }
        Ok(deliveries)
    }

    async fn restart(&mut self, service: &Omnibox) {
        // As their lease would, in time.
        self.dispatcher.release_claims().await;
        self.dispatcher =
            service.dispatcher(self.name(), self.watch.clone()).expect("a service keeps its groups");
    }

    async fn stored(&self) -> Result<Vec<StoredMessage>> {
        let Dispatcher { context, queue, .. } = &*self.dispatcher;
        transact!(context.store, Read, |tx| {
            let (all, mut queues) = (crate::store::Messages::all(), tx.queues().await?);
            queues.retain(|row| row.id.is(*queue));
            let ids = tx.first_of(&all, &queues, usize::MAX).await?;
            tx.load(&ids).await?
        })
    }

    fn report(&self, seen: Sighting, row: Option<StoredMessage>) -> Delivery {
        let Sighting { message, mut status, mut outcome, mut error } = seen;
        let attempts = row.as_ref().map_or(0, |row| row.attempts);
        if let Some(row) = row.filter(|_| status != DeliveryStatus::Crashed) {
            // A batch may have succeeded with it, and then not committed.
            outcome = outcome.filter(|_| status != DeliveryStatus::Handled);
            status = match row.state {
                MessageState::Dead => DeliveryStatus::Dead,
                MessageState::Unhandled => DeliveryStatus::Unhandled,
                MessageState::Waiting if outcome.is_some() => DeliveryStatus::Retrying,
                MessageState::Waiting if row.error.is_some() => DeliveryStatus::AwaitingHandler,
                MessageState::Waiting => DeliveryStatus::Behind,
            };
            error = row.error;
        }
        Delivery { group: self.name().into(), status, outcome, error, attempts, message }
    }
}

fn take<T>(all: &mut Vec<T>, wanted: impl Fn(&T) -> bool) -> Option<T> {
    all.iter().position(wanted).map(|index| all.remove(index))
}

/// Whether a message has been handled or stored.
#[derive(Clone, Default)]
struct Done(Arc<AtomicBool>);

impl Feed for Done {
    fn begin(&self) -> TaskTrackerToken {
        TaskTracker::new().token()
    }

    fn is_withdrawn(&self) -> bool {
        false
    }

    fn must_store(&self) -> bool {
        false
    }

    fn done(&self, _ticket: u64, _stored: bool) {
        self.0.store(true, Relaxed);
    }
}
