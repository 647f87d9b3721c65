//! Where a stored message stands.

use std::time::Duration;

use uuid::Uuid;

use crate::message::Lane;

/// What becomes of a message that is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum StoredState {
    /// Runs after `delay`, if it is its lane's head by then, on a binary that knows the route `needs`. Any
    /// knows the empty one. Routes share the workers evenly.
    Waiting {
        delay: Duration,
        needs: String,
    },
    /// As good as dead, but the pipeline's steps are still to be told, after this long.
    Dying(Duration),
    Dead,
    /// Dead, and out of its lane.
    Released,
    /// Stands in no lane.
    Unhandled,
}

impl StoredState {
    pub(crate) fn after(delay: Duration) -> Self {
        Self::Waiting { delay, needs: String::new() }
    }

    pub(crate) fn needing(route: impl Into<String>) -> Self {
        Self::Waiting { delay: Duration::ZERO, needs: route.into() }
    }

    pub(super) fn column(&self) -> &'static str {
        match self {
            Self::Waiting { .. } => "waiting",
            Self::Dying(_) => "dying",
            Self::Dead => "dead",
            Self::Released => "released",
            Self::Unhandled => "unhandled",
        }
    }

    pub(super) fn due_in(&self) -> Option<f64> {
        match self {
            Self::Waiting { delay, .. } | Self::Dying(delay) => Some(delay.as_secs_f64()),
            Self::Dead | Self::Released | Self::Unhandled => None,
        }
    }

    pub(super) fn needs(&self) -> &str {
        if let Self::Waiting { needs, .. } = self { needs } else { "" }
    }

    pub(crate) fn holds_key(&self) -> bool {
        !matches!(self, Self::Released | Self::Unhandled)
    }

    pub(super) fn lane(&self, lane: Lane) -> Uuid {
        if self.holds_key() { lane.0 } else { lane.aside().0 }
    }
}

/// A message's state, and what led to it.
#[derive(Clone, Debug)]
pub(crate) struct StoredOutcome {
    pub state: StoredState,
    pub attempts: i32,
    /// Transient ones included.
    pub failures: i32,
    pub error: Option<String>,
}

impl StoredOutcome {
    /// Stored for a reason that is no failure of a handler.
    pub(crate) fn untried((attempts, failures): (i32, i32), state: StoredState, reason: String) -> Self {
        Self { state, attempts, failures, error: Some(reason) }
    }
}

impl Default for StoredOutcome {
    /// Never tried, and free to run.
    fn default() -> Self {
        Self { state: StoredState::needing(""), attempts: 0, failures: 0, error: None }
    }
}
