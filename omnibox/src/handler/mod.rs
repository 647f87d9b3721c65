//! What a handler is given, and what it returns.

mod call;
mod error;
mod event;

pub(crate) use call::Call;
pub(crate) use error::Severity;
pub use error::{Failure, HandlerError, HandlerResult};
pub use event::{Event, Tombstone};

use crate::Outbox;

/// A handler's argument that holds a clone of its group's state.
#[derive(Clone, Copy, Debug, Default)]
pub struct State<S>(pub S);

/// What a closure is given beside its event. See [`Handlers::handle`](crate::Handlers::handle).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HandlerContext<S> {
    /// A clone of the group's state.
    pub state: S,
    /// Publishes through the closure's transaction.
    pub outbox: Outbox,
}
