//! What `#[event_handler]` and `handlers!` expand to.

pub use inventory::{collect as collect_handlers, submit as submit_handler};

pub use super::{
    declaration::{Declaration, Declared, OneHandlerPerRouteInEachSet},
    mount::{HandlerSet, mount},
    payload::{AnyVersion, Nameless, NamesOf, OneVersion, Tombstones},
};

/// An attribute cannot see what it stands in. In an `impl` this constant is an error, which then shows the macro's name.
#[doc(hidden)]
#[macro_export]
macro_rules! move_this_handler_out_of_the_impl {
    ($registration:tt) => {
        const _: () = $registration;
    };
}
