//! From an event to a row of the log.

pub(crate) mod draft;
#[cfg(feature = "runtime")]
pub(crate) mod outbox;
