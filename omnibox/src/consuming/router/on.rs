//! Routes that are known only at run time.

use std::{borrow::Cow, fmt, panic::Location};

use serde::de::DeserializeOwned;

use super::{
    payload::{AnyVersion, Decoder, Delivers, OneVersion, Tombstones},
    route::{About, Options, place},
    selector::Selector,
};
use crate::{EventSchema, HandlerPolicy, Tombstone};

/// The messages that a closure takes, decoded as `T`. See [`Handlers::handle`](crate::Handlers::handle).
#[must_use]
pub struct On<T> {
    topic: String,
    selector: Selector,
    pub(super) decoder: Decoder<T>,
    pub(super) options: Options,
}

impl<T: EventSchema> On<T> {
    /// `T`'s own type and version on `topic`, and every version that migrates to it.
    ///
    /// The topic need not be the one that `T` names.
    pub fn event(topic: impl Into<String>) -> Self {
        Self::of::<OneVersion>(topic, Selector::Version(T::EVENT_TYPE.into(), T::VERSION, Some(T::LINEAGE)))
    }
}

impl<T: DeserializeOwned> On<T> {
    /// Exactly one version of `event_type`.
    pub fn version(topic: impl Into<String>, event_type: impl Into<String>, version: u32) -> Self {
        Self::of::<AnyVersion>(topic, Selector::Version(Cow::Owned(event_type.into()), version, None))
    }

    /// Every version of `event_type` that no other handler takes.
    pub fn any_version(topic: impl Into<String>, event_type: impl Into<String>) -> Self {
        Self::of::<AnyVersion>(topic, Selector::AnyVersion(Cow::Owned(event_type.into())))
    }

    /// Every event type on `topic` that has no handler and is not ignored.
    pub fn any_type(topic: impl Into<String>) -> Self {
        Self::of::<AnyVersion>(topic, Selector::AnyType)
    }
}

impl On<Tombstone> {
    /// The records on `topic` that have no value.
    pub fn tombstones(topic: impl Into<String>) -> Self {
        Self::of::<Tombstones>(topic, Selector::Tombstones)
    }
}

impl<T> On<T> {
    /// Only the events of this source. Those of others go to the handlers that name none.
    pub fn source(mut self, source: impl Into<String>) -> Self {
        self.options.source = Some(Cow::Owned(source.into()));
        self
    }

    /// Runs them by this policy, where it differs from the group's.
    pub fn policy(mut self, policy: HandlerPolicy) -> Self {
        self.options.policy = policy;
        self
    }

    fn of<K: Delivers<T>>(topic: impl Into<String>, selector: Selector) -> Self {
        Self { topic: topic.into(), selector, decoder: K::DECODER, options: Options::default() }
    }

    /// A closure has no name, so it goes by the place where it was registered.
    #[track_caller]
    pub(super) fn about(self, takes_transaction: bool) -> About {
        let at = Location::caller();
        let Self { topic, selector, decoder, options } = self;
        About {
            topic: topic.into(),
            selector,
            name: place(at).into(),
            at,
            takes_transaction,
            check: decoder.check,
            options,
        }
    }
}

impl<T> fmt::Debug for On<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "On({} on topic {:?})", self.selector, self.topic)
    }
}
