//! What `#[event_handler]` and `handlers!` expand to.

pub use inventory::{collect as collect_handlers, submit as submit_handler};

pub use super::{
    declaration::{Declaration, Declared, KeepOneHandlerForEachRoute},
    mount::{HandlerSet, mount},
    payload::{AnyVersion, Nameless, NamesOf, OneVersion, Tombstones},
};
