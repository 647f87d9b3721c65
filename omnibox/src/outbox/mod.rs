//! Publishing inside the caller's transaction.

/// Publishes events inside the caller's transaction.
#[derive(Clone, Debug, Default)]
pub struct Outbox;
