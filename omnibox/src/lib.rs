//! Transactional messaging for Rust services.
//!
//! 1. Describe an event with [`derive@EventSchema`].
//! 2. Publish it with the `Outbox`, in the same sqlx transaction as the change that it reports.
//! 3. Handle it in an `#[event_handler]` function, whose writes are applied once.
//! 4. Run the relay and the consumer groups with `Omnibox::builder`.
//!
//! The README has a whole service, and `docs/` is the manual.

// The macros name this crate `::omnibox`, here too.
extern crate self as omnibox;

mod draft;
mod error;
mod schema;

pub use draft::*;
pub use error::{Error, Result};
pub use omnibox_macros::EventSchema;
pub use schema::*;

#[cfg(feature = "runtime")]
mod admin;
#[cfg(feature = "runtime")]
mod dispatch;
#[cfg(feature = "runtime")]
mod export;
#[cfg(all(feature = "runtime", any(test, fuzzing)))]
pub mod fuzzing;
#[cfg(feature = "runtime")]
mod handler;
#[cfg(feature = "runtime")]
mod inbox;
#[cfg(feature = "runtime")]
mod message;
#[cfg(feature = "runtime")]
mod observe;
#[cfg(feature = "runtime")]
mod outbox;
#[cfg(feature = "runtime")]
mod outcome;
#[cfg(feature = "runtime")]
mod pipeline;
#[cfg(feature = "runtime")]
mod relay;
#[cfg(feature = "runtime")]
mod retry;
#[cfg(feature = "runtime")]
mod router;
#[cfg(feature = "runtime")]
mod service;
#[cfg(feature = "runtime")]
mod settings;
#[cfg(feature = "runtime")]
mod store;
#[cfg(feature = "runtime")]
pub mod testing;
#[cfg(feature = "runtime")]
mod transport;

#[cfg(feature = "runtime")]
pub use {
    admin::Progress, admin::*, export::AsyncApi, handler::*, inbox::*, message::*, observe::*, outbox::*,
    outcome::*, pipeline::*, relay::*, retry::Retry, router::*, service::*, settings::*, store::*,
    transport::*,
};

/// The manual's code is compiled and run with the other doctests.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $file:literal,)*) => {$(
            #[doc = include_str!(concat!("../../", $file))]
            struct $name;
        )*};
    }

    pages! {
        Readme: "README.md",
        Handlers: "docs/handlers.md",
        Pipeline: "docs/pipeline.md",
        Kafka: "docs/kafka.md",
        Publishing: "docs/publishing.md",
        Running: "docs/running.md",
        Testing: "docs/testing.md",
        Transports: "docs/transports.md",
        Versioning: "docs/versioning.md",
    }
}

/// What the macros expand to. Not part of the public interface.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "runtime")]
    pub use crate::router::generated::*;
    pub use crate::schema::derived::*;
}
