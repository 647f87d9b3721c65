//! A received event.

use std::{fmt, ops::Deref, sync::Arc};

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::Call;
use crate::{
    Draft, EventSchema, Headers,
    message::{Envelope, Message, Origin, Record},
    schema::header,
};

/// A payload and where it came from. It dereferences to the payload.
#[derive(Clone)]
pub struct Event<T> {
    payload: T,
    message: Arc<Message>,
    group: Arc<str>,
    attempt: u32,
}

/// The payload of a record that has no value, which on a compacted topic deletes its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tombstone;

impl<T> Event<T> {
    pub(super) fn received(payload: T, call: &Call<'_, '_>) -> Self {
        Self { payload, message: call.message.clone(), group: call.group.clone(), attempt: call.attempt }
    }

    /// The payload, for when one of its methods has the same name as one of the event's.
    pub fn payload(&self) -> &T {
        &self.payload
    }

    /// The payload alone.
    pub fn into_payload(self) -> T {
        self.payload
    }

    /// The message's id, which its duplicates share. Other producers' ids need not be UUIDs, and one that is not text
    /// is given as `0x` and its hexadecimal.
    pub fn id(&self) -> &str {
        &self.message.id
    }

    /// The key, if there is one and it is text.
    pub fn key(&self) -> Option<&str> {
        str::from_utf8(self.key_bytes()?).ok()
    }

    /// The key, if there is one.
    pub fn key_bytes(&self) -> Option<&[u8]> {
        self.message.record.key.as_deref()
    }

    /// The topic, as the code names it.
    pub fn topic(&self) -> &str {
        &self.message.record.topic
    }

    /// The event type; the topic's name if the record states none.
    pub fn event_type(&self) -> &str {
        &self.message.event_type
    }

    /// The version as it was sent, before any migration.
    ///
    /// `None` if its header is unreadable, which only a handler of any version can see.
    pub fn version(&self) -> Option<u32> {
        self.message.version
    }

    /// When the event says that it happened, else when it was sent.
    pub fn occurred_at(&self) -> DateTime<Utc> {
        self.message.occurred_at()
    }

    /// The service that it comes from.
    pub fn source(&self) -> Option<&str> {
        self.message.source()
    }

    /// The kind of thing that it is about.
    pub fn aggregate_type(&self) -> Option<&str> {
        self.message.header(header::AGGREGATE_TYPE)
    }

    /// The thing that it is about.
    pub fn aggregate_id(&self) -> Option<&str> {
        self.message.header(header::AGGREGATE_ID)
    }

    /// The tenant that it belongs to.
    pub fn tenant_id(&self) -> Option<&str> {
        self.message.header(header::TENANT_ID)
    }

    /// The request or process that it is part of.
    pub fn correlation_id(&self) -> Option<&str> {
        self.message.header(header::CORRELATION_ID)
    }

    /// The message that led to it.
    pub fn causation_id(&self) -> Option<&str> {
        self.message.header(header::CAUSATION_ID)
    }

    /// Its W3C trace context.
    pub fn traceparent(&self) -> Option<&str> {
        self.message.header(header::TRACEPARENT)
    }

    /// The record's headers, those that omnibox writes included.
    pub fn headers(&self) -> &Headers {
        &self.message.record.headers
    }

    /// Which attempt this is, from 1. A transient failure does not advance it.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// An idempotency key for effects outside the transaction, which happen at least once.
    ///
    /// It is the same on every attempt and every replica, and differs for every other message and group.
    pub fn idempotency_token(&self) -> Uuid {
        self.message.token(&self.group)
    }
}

/// For tests that call a handler directly.
impl<T> Event<T> {
    /// A first attempt, with a new id and the payload's own topic, type, version and key.
    pub fn new(payload: T) -> Self
    where
        T: EventSchema,
    {
        let key = payload.key();
        let event = Self::untyped(T::TOPIC.unwrap_or_default(), T::EVENT_TYPE, payload);
        event.with_version(T::VERSION).edit(|record| record.key = key.map(Into::into))
    }

    /// A first attempt at version 1, with a new id and no key, for a payload that is no [`EventSchema`].
    pub fn untyped(topic: &str, event_type: &str, payload: T) -> Self {
        let now = Utc::now();
        let envelope = Envelope {
            id: Uuid::now_v7(),
            topic,
            event_type,
            version: 1,
            key: None,
            payload: None,
            headers: None,
            occurred_at: now,
            published_at: now,
        };
        let message = Message::read(envelope.to_record(), Origin::default());
        Self { payload, message, group: Arc::default(), attempt: 1 }
    }

    /// Sets [`id`](Self::id), and with it [`idempotency_token`](Self::idempotency_token).
    #[must_use]
    pub fn with_id(self, id: impl fmt::Display) -> Self {
        self.with_header(header::EVENT_ID, id.to_string())
    }

    /// Sets [`key`](Self::key).
    #[must_use]
    pub fn with_key(self, key: impl Into<Vec<u8>>) -> Self {
        self.edit(|record| record.key = Some(key.into()))
    }

    /// Sets [`topic`](Self::topic).
    #[must_use]
    pub fn with_topic(self, topic: &str) -> Self {
        self.edit(|record| record.topic = topic.into())
    }

    /// Sets [`version`](Self::version).
    #[must_use]
    pub fn with_version(self, version: u32) -> Self {
        self.with_header(header::SCHEMA_VERSION, format!("{version}.0.0"))
    }

    /// Sets [`occurred_at`](Self::occurred_at).
    #[must_use]
    pub fn with_occurred_at(self, time: DateTime<Utc>) -> Self {
        self.with_header(header::OCCURRED_AT, time.to_rfc3339())
    }

    /// Adds one of [`headers`](Self::headers).
    #[must_use]
    pub fn with_header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.edit(|record| record.headers.push(name.as_bytes(), Some(value.as_ref())))
    }

    /// Sets [`attempt`](Self::attempt).
    #[must_use]
    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// Reads the changed record anew, as the inbox would.
    fn edit(self, change: impl FnOnce(&mut Record)) -> Self {
        let mut record = self.message.record.clone();
        change(&mut record);
        Self { message: Message::read(record, self.message.origin), ..self }
    }
}

impl Draft {
    /// Names `event` as the cause, and takes its correlation, tenant and trace where none is set.
    ///
    /// A handler of one event needs this only in a task that it spawns. In a handler of batches it also gives the draft
    /// an id that is the same if `event` is handled again after a restore.
    pub fn caused_by<T>(mut self, event: &Event<T>) -> Self {
        self.inherit_from(&event.message);
        self.changed()
    }
}

impl<T> Deref for Event<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.payload
    }
}

/// Leaves out the key and the payload, which can be personal data. Print [`Event::payload`] to see it.
impl<T> fmt::Debug for Event<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("id", &self.id())
            .field("topic", &self.topic())
            .field("event_type", &self.event_type())
            .field("version", &self.version())
            .field("attempt", &self.attempt)
            .finish_non_exhaustive()
    }
}
