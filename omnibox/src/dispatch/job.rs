//! A message that is ready to run.

use std::{
    ops::Deref,
    sync::{Arc, atomic::AtomicBool},
    time::Instant,
};

use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::plan::Rules;
use crate::{
    message::{Lane, Message, Record},
    store::{Claim, Head, StreamId},
};

/// What a group keeps in memory. When either is reached, the broker is asked for no more.
pub(crate) const BUFFER_BYTES: usize = 32 << 20;
const BUFFER_MESSAGES: usize = 10_000;
pub(super) const LEAST_WEIGHT: usize = BUFFER_BYTES / BUFFER_MESSAGES;

/// How much of the buffer a record takes.
pub(crate) fn weight(record: &Record) -> usize {
    record.size().clamp(LEAST_WEIGHT, BUFFER_BYTES)
}

/// Where arrivals come from, which is a partition.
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

/// A message from the broker.
pub(crate) struct Arrival {
    pub message: Arc<Message>,
    pub stream: StreamId,
    pub feed: Arc<dyn Feed>,
    /// What its feed knows it by.
    pub ticket: u64,
    /// Its part of the group's buffer.
    pub _room: Option<OwnedSemaphorePermit>,
    pub at: Instant,
}

impl Arrival {
    pub(crate) fn done(&self, stored: bool) {
        self.feed.done(self.ticket, stored);
    }
}

/// The head of a claimed lane.
pub(super) struct Stored {
    pub claim: Claim,
    pub head: Head,
    pub read_at: Instant,
    /// Its lane has had its turn, and should let others have one.
    pub spent: bool,
    /// A process ended while it had this message.
    pub suspect: bool,
    /// It runs at most once, that one run is written down, and it has not begun.
    pub paid_for: AtomicBool,
    /// By the id that a hook gives it now, which failed when it was marked.
    pub true_mark: Option<uuid::Uuid>,
}

impl Stored {
    pub(super) fn new(claim: Claim, head: Head, read_at: Instant) -> Self {
        Self { claim, head, read_at, spent: false, suspect: false, paid_for: false.into(), true_mark: None }
    }
}

/// An arrival on the board.
pub(super) struct Queued {
    pub arrival: Arrival,
    /// Those of its handler, if it has one.
    pub rules: Option<Rules>,
    pub pass: Pass,
    // Copied from the message, which has left the processor's cache by the time that the board looks at it again.
    pub lane: Lane,
    pub weight: usize,
    pub quiet: bool,
    pub salted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pass {
    Ordinary,
    /// It runs although its handler is out.
    Probe,
    /// It is stored without a call, to make room for other keys.
    Overflow,
}

impl Queued {
    pub(super) fn new(arrival: Arrival, rules: Option<Rules>) -> Self {
        let Message { lane, quiet, salted, ref record, .. } = *arrival.message;
        Self { lane, quiet, salted, weight: weight(record), arrival, rules, pass: Pass::Ordinary }
    }

    pub(super) fn is_ours(&self) -> bool {
        !self.feed.is_withdrawn()
    }
}

impl Deref for Queued {
    type Target = Arrival;

    fn deref(&self) -> &Arrival {
        &self.arrival
    }
}

/// An arrival that its partition's handover waits for.
pub(super) struct Running {
    queued: Queued,
    pub since: Instant,
    _token: TaskTrackerToken,
}

impl Running {
    /// Comes before asking whether it is withdrawn, so that a handover either waits for it or withdraws it.
    pub(super) fn begin(queued: Queued) -> Self {
        Self { _token: queued.feed.begin(), queued, since: Instant::now() }
    }

    pub(super) fn cancel(self) -> Queued {
        self.queued
    }
}

impl Deref for Running {
    type Target = Queued;

    fn deref(&self) -> &Queued {
        &self.queued
    }
}

pub(super) enum Job {
    Arrived(Running),
    Stored(Stored),
}

impl Job {
    pub(super) fn message(&self) -> &Arc<Message> {
        match self {
            Self::Arrived(arrival) => &arrival.message,
            Self::Stored(stored) => &stored.head.message,
        }
    }

    /// Attempts spent, and failures of any kind.
    pub(super) fn history(&self) -> (i32, i32) {
        match self {
            Self::Arrived(..) => (0, 0),
            Self::Stored(Stored { head, .. }) => (head.attempts, head.failures),
        }
    }

    /// Says that its handler is about to be called.
    pub(super) fn begin_call(&self) {
        if let Self::Stored(stored) = self {
            stored.paid_for.store(false, std::sync::atomic::Ordering::Relaxed);
        }
    }

    pub(super) fn is_suspect(&self) -> bool {
        matches!(self, Self::Stored(Stored { suspect: true, .. }))
    }

    pub(super) fn is_withdrawn(&self) -> bool {
        matches!(self, Self::Arrived(arrival) if !arrival.is_ours())
    }
}
