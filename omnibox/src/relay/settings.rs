//! A relay's settings.

use std::time::Duration;

use crate::{Retry, dispatch::Policy, store::Role};

/// A named reader of the log, with a cursor of its own. Replicas that use one name share one relay.
#[derive(Clone, Debug)]
#[must_use]
pub struct Relay(pub(crate) Policy);

impl Relay {
    /// A relay that is new starts at the oldest event in the log.
    pub fn new(name: impl Into<String>) -> Self {
        Self(Policy {
            role: Role::Relay,
            name: name.into().into(),
            concurrency: 64,
            // The transport has its own deadline, and knows that a timeout is no fault of the record.
            timeout: Duration::from_hours(24),
            retry: Retry::default(),
        })
    }
}

/// The relay named `default`.
impl Default for Relay {
    fn default() -> Self {
        Self::new("default")
    }
}
