//! What a payload may be under each kind of route, and how it is decoded.

use serde::de::DeserializeOwned;

use crate::{
    DecodeError, Event, EventSchema, Tombstone,
    message::Message,
    schema::{Lineage, decode_json},
};

/// Decodes a message and drops the result.
pub(super) type Check = fn(&Message) -> Result<(), DecodeError>;

/// How one payload type is read.
pub struct Decoder<T> {
    pub(super) decode: fn(&Message) -> Result<T, DecodeError>,
    pub(super) check: Check,
    pub(super) lineage: Option<&'static Lineage>,
}

/// A kind of route that can deliver a `T`.
pub trait Delivers<T> {
    /// How it reads one.
    const DECODER: Decoder<T>;
}

/// `version = 2`.
pub struct OneVersion;

/// `version = any`.
pub struct AnyVersion;

/// `tombstones`.
pub struct Tombstones;

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an `EventSchema`, so it has no version to handle",
    label = "the payload of a handler of one version must derive `EventSchema`",
    note = "add `#[derive(EventSchema)]` to it, or name the `topic` and `event_type` and write `version = any`, to decode every version as it is"
)]
pub trait VersionedPayload: Sized {
    const DECODER: Decoder<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: EventSchema> VersionedPayload for T {
    const DECODER: Decoder<T> = Decoder {
        decode: migrated,
        check: |message| migrated::<T>(message).map(drop),
        lineage: Some(T::LINEAGE),
    };
}

impl<T: VersionedPayload> Delivers<T> for OneVersion {
    const DECODER: Decoder<T> = T::DECODER;
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be decoded from JSON",
    label = "the payload must implement `serde::de::DeserializeOwned`",
    note = "add `#[derive(Deserialize)]` to it, or take an `Event<serde_json::Value>`"
)]
pub trait JsonPayload: Sized {
    const DECODER: Decoder<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned> JsonPayload for T {
    const DECODER: Decoder<T> =
        Decoder { decode: as_sent, check: |message| as_sent::<T>(message).map(drop), lineage: None };
}

impl<T: JsonPayload> Delivers<T> for AnyVersion {
    const DECODER: Decoder<T> = T::DECODER;
}

#[diagnostic::on_unimplemented(
    message = "a tombstone has no payload, so it cannot be decoded as `{Self}`",
    label = "write `Event<omnibox::Tombstone>`"
)]
pub trait NoPayload: Default {}

#[diagnostic::do_not_recommend]
impl NoPayload for Tombstone {}

impl<T: NoPayload> Delivers<T> for Tombstones {
    const DECODER: Decoder<T> = Decoder { decode: |_| Ok(T::default()), check: |_| Ok(()), lineage: None };
}

fn migrated<T: EventSchema>(message: &Message) -> Result<T, DecodeError> {
    // An unreadable version is never routed here. As version 0, which no event has, it would be refused.
    T::decode(message.version.unwrap_or(0), message.payload())
}

fn as_sent<T: DeserializeOwned>(message: &Message) -> Result<T, DecodeError> {
    decode_json(&message.event_type, message.version, message.payload())
}

/// What an event says of itself.
#[derive(Clone, Copy)]
pub struct Names {
    pub(super) topic: Option<&'static str>,
    pub(super) event_type: &'static str,
}

/// Its `NAMES` are those of an argument's payload, if that is an event, and else [`Nameless`]'s.
pub struct NamesOf<A>(std::marker::PhantomData<A>);

impl<T: EventSchema> NamesOf<Event<T>> {
    /// The payload's.
    pub const NAMES: Option<Names> = Some(Names { topic: T::TOPIC, event_type: T::EVENT_TYPE });
}

impl<T: EventSchema> NamesOf<Vec<Event<T>>> {
    /// The payload's.
    pub const NAMES: Option<Names> = NamesOf::<Event<T>>::NAMES;
}

/// Any other argument.
pub trait Nameless {
    /// None.
    const NAMES: Option<Names> = None;
}

impl<A> Nameless for NamesOf<A> {}
