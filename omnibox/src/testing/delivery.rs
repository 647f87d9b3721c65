//! What became of a message.

use std::{fmt, sync::Arc};

use crate::{Outcome, Record, message::Message};

/// Where a message stands after a [`Delivery`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeliveryStatus {
    /// Its handler succeeded, and its writes are committed.
    Handled,
    /// Its handler, or a step, skipped it or found it stale.
    Skipped,
    /// The group ignores its type or its source, or it is a tombstone that no handler asks for.
    Ignored,
    /// The group has had its id before.
    Duplicate,
    /// It failed or was put off, and runs again when the clock has moved far enough.
    Retrying,
    /// It waits behind an earlier message of its key.
    Behind,
    /// It holds its key, and waits for a binary with a handler for it, as for an unknown version.
    AwaitingHandler,
    /// No handler takes its type. It is stored, and holds nothing.
    Unhandled,
    /// It failed for good.
    Dead,
    /// The process [crashed](super::Kit::crash_before_commit) before anything of it was committed.
    Crashed,
}

/// What became of one message in one group.
#[derive(Clone)]
#[non_exhaustive]
pub struct Delivery {
    /// The group's name.
    pub group: String,
    /// Where the message stands now.
    pub status: DeliveryStatus,
    /// How the call of its handler ended, steps and commit included. `None` if there was no call, or a crash.
    pub outcome: Option<Outcome>,
    /// The error's text, or why it is stored without one. It may quote the payload.
    pub error: Option<String>,
    /// The attempts that a stored message has spent; 0 for any other.
    pub attempts: u32,
    pub(super) message: Arc<Message>,
}

impl Delivery {
    /// The record, as it came.
    pub fn record(&self) -> &Record {
        &self.message.record
    }

    /// # Panics
    /// Unless the status is [`DeliveryStatus::Handled`], with what happened instead.
    #[track_caller]
    pub fn assert_handled(&self) -> &Self {
        self.assert(DeliveryStatus::Handled)
    }

    /// # Panics
    /// Unless this is the status, with what happened instead.
    #[track_caller]
    pub fn assert(&self, status: DeliveryStatus) -> &Self {
        let error = self.error.as_ref().map(|error| format!("\nerror: {error}")).unwrap_or_default();
        assert!(self.status == status, "expected {status:?}, but got {self:?}{error}");
        self
    }
}

/// Leaves out whatever can hold the payload.
impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("group", &self.group)
            .field("event_type", &self.message.event_type)
            .field("status", &self.status)
            .field("outcome", &self.outcome)
            .field("attempts", &self.attempts)
            .finish_non_exhaustive()
    }
}
