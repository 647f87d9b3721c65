//! The log: writing events, reading them, and how far each relay has come.

mod append;
mod backlog;
mod capture;
mod cursors;
mod deferred;
mod delayed;
mod events;
mod layouts;
mod read;
mod replays;
mod triggers;
mod untaken;

pub use append::Published;
pub(crate) use append::{PUBLISHED, Writer};
pub use capture::{Capture, Operation};
pub(crate) use cursors::{Lease, Progress};
pub(crate) use deferred::{Place, Positions, Scope, Stage};
pub(crate) use events::Outline;
pub use events::{Events, LoggedEvent};
pub(crate) use read::Snapshot;
pub(crate) use replays::{MOST_UNSAVED, ReplayKey, RunningReplay};
pub(crate) use untaken::PassedOver;
pub use untaken::Untaken;
