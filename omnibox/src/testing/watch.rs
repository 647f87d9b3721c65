//! Notes what a group's dispatcher does, injects its faults and keeps its clock.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{FutureExt as _, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::DeliveryStatus;
use crate::{
    HandlerError, Outcome,
    dispatch::Observer,
    message::{Lane, Message, Origin},
};

/// Further than any test runs, and than any delay is long.
pub(super) const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);

/// Shared by all of a kit's groups.
#[derive(Default)]
pub(super) struct Faults {
    pub outage: AtomicBool,
    pub crash: AtomicBool,
}

/// The last that was seen of a message in one run.
pub(super) struct Sighting {
    pub message: Arc<Message>,
    /// Unless it turns out to be stored.
    pub status: DeliveryStatus,
    pub outcome: Option<Outcome>,
    pub error: Option<String>,
}

pub(super) struct Watch {
    faults: Arc<Faults>,
    pub crashed: Notify,
    pub sightings: Mutex<Vec<Sighting>>,
    /// How much longer each lane waits, in the order in which they began to.
    timers: Mutex<Vec<(Lane, Duration)>>,
}

/// Whether two messages are one record of the broker, as it came or as it was stored.
pub(super) fn same_place(one: &Message, other: &Message) -> bool {
    let place = |Origin { partition, offset, timestamp }| (partition, offset, timestamp);
    place(one.origin) == place(other.origin)
}

impl Watch {
    pub(super) fn new(faults: Arc<Faults>) -> Self {
        Self { faults, crashed: Notify::new(), sightings: Mutex::default(), timers: Mutex::default() }
    }

    /// Returns the lanes whose wait ends.
    pub(super) fn advance(&self, by: Duration) -> Vec<Lane> {
        let mut timers = self.timers.lock();
        timers.iter_mut().for_each(|(_, left)| *left = left.saturating_sub(by));
        timers.extract_if(.., |(_, left)| left.is_zero()).map(|(lane, _)| lane).collect()
    }

    fn note(
        &self,
        message: &Message,
        status: DeliveryStatus,
        outcome: Option<Outcome>,
        error: Option<String>,
    ) {
        let mut sightings = self.sightings.lock();
        sightings.retain(|seen| !same_place(&seen.message, message));
        let message = Message::read(message.record.clone(), message.origin);
        sightings.push(Sighting { message, status, outcome, error });
    }
}

impl Observer for Watch {
    fn obstacle(&self) -> Option<HandlerError> {
        self.faults.outage.load(Relaxed).then(|| HandlerError::transient("an outage that the test has begun"))
    }

    fn called(&self, messages: &[Arc<Message>], succeeded: bool) -> BoxFuture<'static, ()> {
        if self.faults.crash.swap(false, Relaxed) {
            messages.iter().for_each(|message| self.note(message, DeliveryStatus::Crashed, None, None));
            self.crashed.notify_one();
            return std::future::pending().boxed();
        }
        if succeeded {
            messages
                .iter()
                .for_each(|message| self.note(message, DeliveryStatus::Handled, Some(Outcome::Done), None));
        }
        std::future::ready(()).boxed()
    }

    fn failed(&self, message: &Message, error: &HandlerError) {
        // Any other failure leaves the message stored.
        self.note(message, DeliveryStatus::Skipped, Some(error.outcome()), Some(error.to_string()));
    }

    fn ignored(&self, message: &Message) {
        self.note(message, DeliveryStatus::Ignored, None, None);
    }

    fn postpone(&self, message: &Message, delay: Duration) -> Duration {
        let mut timers = self.timers.lock();
        timers.retain(|(lane, _)| *lane != message.lane);
        timers.push((message.lane, delay));
        // So that no retry falls due merely because the machine is slow.
        CENTURY
    }
}
