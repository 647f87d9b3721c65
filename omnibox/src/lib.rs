//! Transactional messaging for Rust services.

// The macros name this crate `::omnibox`, here too.
extern crate self as omnibox;

mod schema;

pub use omnibox_macros::EventSchema;
pub use schema::*;

#[cfg(feature = "runtime")]
mod dispatch;
#[cfg(feature = "runtime")]
mod error;
#[cfg(feature = "runtime")]
mod export;
#[cfg(feature = "runtime")]
mod handler;
#[cfg(feature = "runtime")]
mod inbox;
#[cfg(feature = "runtime")]
mod message;
#[cfg(feature = "runtime")]
mod outbox;
#[cfg(feature = "runtime")]
mod relay;
#[cfg(feature = "runtime")]
mod router;
#[cfg(feature = "runtime")]
mod service;
#[cfg(feature = "runtime")]
mod store;
#[cfg(feature = "runtime")]
mod transport;

#[cfg(feature = "runtime")]
pub use {
    dispatch::{Retry, Stats},
    error::{Error, Result},
    export::AsyncApi,
    handler::*,
    inbox::Group,
    message::Headers,
    outbox::{Draft, InTransaction, IntoDraft, Outbox},
    relay::Relay,
    router::*,
    service::{Admin, Builder, Obstacle, Omnibox, Queue},
    store::{Database, LostRange, MessageState, StoredMessage},
    transport::*,
};

/// What the macros expand to. Not part of the public interface.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "runtime")]
    pub use crate::router::generated::*;
    pub use crate::schema::derived::*;
}
