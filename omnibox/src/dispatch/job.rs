//! A message on its way through the dispatcher. It is *live*, from the broker, or *stored*.

use std::{sync::Arc, time::Instant};

use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    Downstream, Plan, Target,
    scheduler::{Key, Schedulable},
};
use crate::{
    message::Message,
    store::{Claim, Head, StoredState, StreamId},
};

/// A message is dead once the process has ended this often with nothing else running.
const MAX_SOLO_RUNS: i32 = 2;

/// Where live messages come from, which is a partition.
pub(crate) trait Feed: Send + Sync {
    /// Held while a message runs, so that its partition is not handed over meanwhile.
    fn begin(&self) -> TaskTrackerToken;
    /// Its messages are no longer ours, and will be delivered again.
    fn is_withdrawn(&self) -> bool;
    /// Its messages are to be stored before they run.
    fn must_store(&self) -> bool;
    /// A message has been handled or stored for good; `stored` if it was stored just now.
    fn done(&self, ticket: u64, stored: bool);
}

/// A live message.
pub(crate) struct Arrival {
    pub message: Arc<Message>,
    pub stream: StreamId,
    pub feed: Arc<dyn Feed>,
    /// What its feed knows it by.
    pub ticket: u64,
    /// Its part of the group's buffer.
    pub room: Option<OwnedSemaphorePermit>,
    pub at: Instant,
}

impl Arrival {
    pub(crate) fn done(&self, stored: bool) {
        self.feed.done(self.ticket, stored);
    }
}

/// A stored message whose key has been claimed.
pub(super) struct Stored {
    pub claim: Claim,
    pub head: Head,
    /// Numbers the read that gave it, and those of its key behind it.
    pub read: u64,
    pub read_at: Instant,
    /// A process ended while it had this message, so it runs alone.
    pub isolated: bool,
    /// It runs at most once, that attempt has been written, and its call has not begun.
    pub attempt_written: bool,
}

pub(super) enum Source {
    /// With the token that its partition's handover waits for, while it runs.
    Live(Arrival, Option<TaskTrackerToken>),
    Stored(Box<Stored>),
}

pub(super) struct Job {
    pub source: Source,
    pub plan: Plan,
    pub downstream: Option<Downstream>,
    // Copied from the message, which has left the processor's cache by the time that the scheduler asks.
    key: Key,
    batch_size: usize,
    stores_first: bool,
    /// All of a batch publish in one way.
    publishing: (bool, bool),
}

impl Job {
    pub(super) fn live(arrival: Arrival, target: &dyn Target) -> Self {
        let (plan, key) = (target.plan(&arrival.message), Key::Live(arrival.message.lane));
        Self::new(Source::Live(arrival, None), key, plan, target)
    }

    /// It is read as it would be on arrival. Its lane and its mark stay, whatever its id is now.
    pub(super) fn stored(mut stored: Stored, target: &dyn Target) -> Self {
        let head = &mut stored.head;
        target.read(&mut head.message);
        let has_found_id = head.was_unread() && head.message.has_id && head.message.fault().is_none();
        let message = Arc::make_mut(&mut head.message);
        let true_mark = std::mem::replace(&mut message.mark, head.mark);
        message.lane = stored.claim.lane;
        let plan = match &head.dying_of {
            _ if has_found_id && true_mark != head.mark => Plan::Remark(true_mark),
            Some(reason) => Plan::DeadLetter(reason.clone()),
            None if head.solo_runs >= MAX_SOLO_RUNS => {
                Plan::Store(StoredState::Dead, "the process ended each time that it ran this message")
            }
            None => target.plan(message),
        };
        let (key, is_tried) =
            (Key::Stored(stored.read), stored.isolated || head.failures + head.attempts > 0);
        let job = Self::new(Source::Stored(Box::new(stored)), key, plan, target);
        Self { batch_size: if is_tried { 1 } else { job.batch_size }, ..job }
    }

    fn new(source: Source, key: Key, plan: Plan, target: &dyn Target) -> Self {
        let (message, route) =
            (source.message(), if let Plan::Call(route) = plan { Some(route) } else { None });
        let rules = route.map(|route| &target.routes()[route]);
        Self {
            downstream: route.map(|route| Downstream { route, part: target.part(message) }),
            batch_size: rules.map_or(1, |rules| rules.batch_size),
            stores_first: rules.is_some_and(|rules| rules.stores_first),
            publishing: (message.quiet, message.salted),
            key,
            source,
            plan,
        }
    }

    pub(super) fn message(&self) -> &Arc<Message> {
        self.source.message()
    }

    pub(super) fn route(&self) -> Option<usize> {
        self.downstream.as_ref().map(|downstream| downstream.route)
    }

    pub(super) fn as_live(&self) -> Option<&Arrival> {
        if let Source::Live(arrival, _) = &self.source { Some(arrival) } else { None }
    }

    pub(super) fn as_stored(&self) -> Option<&Stored> {
        if let Source::Stored(stored) = &self.source { Some(stored) } else { None }
    }

    /// Attempts spent, and failures of any kind.
    pub(super) fn history(&self) -> (i32, i32) {
        self.as_stored().map_or((0, 0), |stored| (stored.head.attempts, stored.head.failures))
    }

    pub(super) fn came_at(&self) -> Instant {
        match &self.source {
            Source::Live(arrival, _) => arrival.at,
            Source::Stored(stored) => stored.read_at,
        }
    }

    pub(super) fn is_isolated(&self) -> bool {
        self.as_stored().is_some_and(|stored| stored.isolated)
    }

    /// Returns whether it is still ours. A handover then either waits for it, or has withdrawn it.
    pub(super) fn begin(&mut self) -> bool {
        if let Source::Live(arrival, token @ None) = &mut self.source {
            *token = Some(arrival.feed.begin());
        }
        !self.is_withdrawn()
    }
}

impl Source {
    fn message(&self) -> &Arc<Message> {
        match self {
            Self::Live(arrival, _) => &arrival.message,
            Self::Stored(stored) => &stored.head.message,
        }
    }
}

impl Schedulable for Job {
    fn key(&self) -> Key {
        self.key
    }

    fn weight(&self) -> usize {
        self.as_live().and_then(|arrival| arrival.room.as_ref()).map_or(0, OwnedSemaphorePermit::num_permits)
    }

    fn downstream(&self) -> Option<&Downstream> {
        self.downstream.as_ref()
    }

    fn batch_size(&self) -> usize {
        self.batch_size
    }

    fn batches_with(&self, other: &Self) -> bool {
        (self.route(), self.publishing) == (other.route(), other.publishing)
    }

    fn must_store(&self) -> bool {
        self.as_live().is_some_and(|arrival| self.stores_first || arrival.feed.must_store())
    }

    fn is_withdrawn(&self) -> bool {
        self.as_live().is_some_and(|arrival| arrival.feed.is_withdrawn())
    }

    fn pause(&mut self) {
        if let Source::Live(_, token) = &mut self.source {
            *token = None;
        }
    }
}
