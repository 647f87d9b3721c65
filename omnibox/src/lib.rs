//! Transactional messaging for Rust services.

// The macros name this crate `::omnibox`, here too.
extern crate self as omnibox;

mod schema;

pub use omnibox_macros::EventSchema;
pub use schema::*;

#[cfg(feature = "runtime")]
mod handler;
#[cfg(feature = "runtime")]
mod message;
#[cfg(feature = "runtime")]
mod outbox;
#[cfg(feature = "runtime")]
mod router;
#[cfg(feature = "runtime")]
mod store;

#[cfg(feature = "runtime")]
pub use {
    handler::*, message::Headers, omnibox_macros::event_handler, outbox::Outbox, router::*, store::Database,
};

/// What the macros expand to. Not part of the public interface.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "runtime")]
    pub use crate::router::generated::*;
    pub use crate::schema::derived::*;
}
