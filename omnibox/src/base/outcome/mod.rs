//! How a call of the user's code ends, be it a handler, a step, a hook or a publisher.

mod error;
mod guard;
mod text;

pub use error::{HandlerError, HandlerResult, Outcome, ResultExt};
pub(crate) use guard::{guarded, guarded_send, panic_message};
pub(crate) use text::{describe, storable};
