//! Transactional messaging for Rust services.
//!
//! 1. Describe an event with [`derive@EventSchema`].
//! 2. Publish it with the `Outbox`, in the same sqlx transaction as the change that it reports.
//! 3. Handle it in an `#[event_handler]` function, whose writes are applied once.
//! 4. Run the relay and the consumer groups with `Omnibox::builder`.
//!
//! What most services use is here at the root. The rest is in modules:
//!
//! | Module | For |
//! |---|---|
//! | `admin` | What an operator sees and does |
//! | `observe` | Counts and probes |
//! | `pipeline` | Steps around handlers and sends |
//! | `schema` | Locking and exporting the shapes of events |
//! | `testing` | Running handlers without a broker |
//! | `transport` | Kafka's security and formats, and transports of your own |
//!
//! The README has a whole service, and `docs/` is the manual.

#![warn(missing_debug_implementations, clippy::return_self_not_must_use)]

// The macros name this crate `::omnibox`, here too.
extern crate self as omnibox;

mod error;
mod publishing;
pub mod schema;

pub use draft::{Draft, IntoDraft, SqlArguments};
pub use error::{Error, Result};
pub use omnibox_macros::EventSchema;
use publishing::draft;
#[doc(inline)]
pub use schema::{DecodeError, EventKey, EventSchema, Publishable};

#[cfg(feature = "runtime")]
mod base;
#[cfg(feature = "runtime")]
mod consuming;
#[cfg(feature = "runtime")]
mod dispatch;
#[cfg(all(feature = "runtime", any(test, fuzzing)))]
pub mod fuzzing;
#[cfg(feature = "runtime")]
mod operating;
#[cfg(feature = "runtime")]
pub mod pipeline;
#[cfg(feature = "runtime")]
mod relaying;
#[cfg(feature = "runtime")]
mod service;
#[cfg(feature = "runtime")]
mod store;
#[cfg(feature = "runtime")]
pub mod testing;
#[cfg(feature = "runtime")]
pub mod transport;

#[cfg(feature = "runtime")]
pub use operating::{admin, observe};
// Paths inside the crate leave the groups out.
#[cfg(feature = "runtime")]
use {
    base::{message, outcome, retry},
    consuming::{handler, inbox, router},
    operating::{export, settings},
    publishing::outbox,
};

#[doc(inline)]
#[cfg(all(feature = "runtime", feature = "kafka"))]
pub use transport::kafka::Kafka;
#[doc(inline)]
#[cfg(feature = "runtime")]
pub use {
    admin::Admin,
    async_trait::async_trait,
    export::AsyncApi,
    handler::{Event, HandlerContext, HandlerPolicy, State, Tombstone, event_handler},
    inbox::Group,
    message::{Headers, Incoming, Record},
    outbox::Outbox,
    outcome::{HandlerError, HandlerResult, Outcome, ResultExt},
    relaying::Relay,
    retry::Retry,
    router::{Handlers, On},
    service::{Builder, Cycle, Omnibox, shutdown_signal},
    settings::Settings,
    store::{Database, Published, Topic},
    transport::Transport,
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
        Monitoring: "docs/monitoring.md",
        Pipeline: "docs/pipeline.md",
        Kafka: "docs/kafka.md",
        Publishing: "docs/publishing.md",
        Running: "docs/running.md",
        Testing: "docs/testing.md",
        Topics: "docs/topics.md",
        Transports: "docs/transports.md",
        Versioning: "docs/versioning.md",
    }
}

/// What the macros expand to. Not part of the public interface.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "runtime")]
    pub use crate::move_this_handler_out_of_the_impl;
    #[cfg(feature = "runtime")]
    pub use crate::router::generated::{
        AnyVersion, Declaration, Declared, HandlerSet, Nameless, NamesOf, OneHandlerPerRouteInEachSet,
        OneVersion, Tombstones, collect_handlers, mount, submit_handler,
    };
    pub use crate::schema::derived::{
        Derived, DerivesJsonSchema, HasTopic, LinkedEvent, MigratesTo, OnlyOneVersionMayMigrateFrom, Step,
        assert_event_topic, assert_event_type, assert_event_version, assert_migration, derived, key_by,
        link_event, step,
    };
    pub use crate::schema::inspection::{Field, Hidden, Inspection, Visible};
}
