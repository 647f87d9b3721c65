//! The log: writing events, reading them, and how far each relay has come.

mod append;
mod backlog;
mod capture;
mod cursors;
mod delayed;
mod events;
mod layouts;
mod read;
mod triggers;

pub use append::Published;
pub(crate) use append::{PUBLISHED, Writer};
pub use capture::{Capture, Operation};
pub(crate) use cursors::{Lease, Progress};
pub(crate) use events::Outline;
pub use events::{Events, LoggedEvent};
pub(crate) use read::Snapshot;
