//! What a handler is given, and what it returns.

mod call;
mod error;
mod event;

pub(crate) use call::Call;
pub(crate) use error::Severity;
pub use error::{Failure, HandlerError, HandlerResult};
pub use event::Event;

/// A handler's argument that holds a clone of its group's state.
#[derive(Clone, Copy, Debug, Default)]
pub struct State<S>(pub S);
