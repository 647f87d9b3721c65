//! A received event.

/// A payload and where it came from.
pub struct Event<T>(pub T);
