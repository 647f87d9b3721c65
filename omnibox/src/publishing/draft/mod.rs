//! An event that is about to be published. Nothing here needs a database, and only `attempt` and `cause` need a runtime.

#[cfg(feature = "runtime")]
pub(crate) mod attempt;
#[cfg(feature = "runtime")]
pub(crate) mod cause;
pub(crate) mod limits;
pub(crate) mod sql;

use std::{borrow::Cow, collections::BTreeMap, fmt, time::Duration};

use chrono::{DateTime, Utc};
use serde::Serialize;
pub use sql::SqlArguments;
use uuid::Uuid;

use crate::{
    Error, Publishable, Result,
    schema::{
        encode_json, header,
        outline::{MAX_DEPTH, Outline},
    },
};

/// An event with more than its type says, such as metadata or a delay. Or one that has no Rust type.
///
/// Its limits are checked when it is published.
#[derive(Clone)]
#[must_use]
pub struct Draft {
    pub(crate) id: Uuid,
    pub(crate) has_own_id: bool,
    pub(crate) topic: Cow<'static, str>,
    pub(crate) event_type: Cow<'static, str>,
    pub(crate) version: u32,
    pub(crate) key: Option<String>,
    /// `None` is a tombstone.
    pub(crate) payload: Option<String>,
    pub(crate) headers: BTreeMap<String, String>,
    /// By the names in [`header::METADATA`].
    pub(crate) metadata: BTreeMap<&'static str, String>,
    pub(crate) occurred_at: Option<DateTime<Utc>>,
    pub(crate) idempotency_key: Option<String>,
    /// The idempotency key counts for every tenant.
    pub(crate) is_global: bool,
    /// At most one of these two is set.
    pub(crate) deliver_at: Option<DateTime<Utc>>,
    pub(crate) delay: Option<Duration>,
    /// The mark of the message that it has inherited from.
    #[cfg(feature = "runtime")]
    pub(crate) cause: Option<Uuid>,
    /// Its cause was handled before a quiet rewind, so it is not written.
    #[cfg(feature = "runtime")]
    pub(crate) quiet: bool,
    /// Goes with a `traceparent` that was taken from the present span.
    #[cfg(feature = "runtime")]
    pub(crate) trace_state: Option<String>,
}

fn encode(payload: &(impl Serialize + ?Sized)) -> Result<(String, Outline)> {
    let json = encode_json(payload).map_err(|error| Error::InvalidEvent(error.to_string()))?;
    let outline = Outline::of(&json);
    if outline.depth > MAX_DEPTH {
        return Err(Error::InvalidEvent(format!("a payload is nested at most {MAX_DEPTH} levels deep")));
    }
    Ok((json, outline))
}

impl Draft {
    /// A typed event, with the topic, type, version and key that it declares.
    ///
    /// # Errors
    /// [`Error::InvalidEvent`] if it has no form in JSON that could be decoded.
    pub fn new<E: Publishable>(event: &E) -> Result<Self> {
        let (payload, outline) = encode(event)?;
        if outline.has_repeats {
            E::decode(E::VERSION, payload.as_bytes())
                .map_err(|error| Error::InvalidEvent(format!("its JSON names a member twice: {error}")))?;
        }
        Ok(Self {
            version: E::VERSION,
            key: event.key(),
            ..Self::of(E::topic().into(), E::EVENT_TYPE.into(), Some(payload))
        })
    }

    /// Any JSON, without a key. A handler migrates it from the version that is stated here.
    ///
    /// # Errors
    /// [`Error::InvalidEvent`] if it has no form in JSON that could be decoded.
    pub fn json(
        topic: impl Into<Cow<'static, str>>,
        event_type: impl Into<Cow<'static, str>>,
        version: u32,
        payload: &(impl Serialize + ?Sized),
    ) -> Result<Self> {
        let (payload, _) = encode(payload)?;
        Ok(Self { version, ..Self::of(topic.into(), event_type.into(), Some(payload)) })
    }

    /// A record without a value, which on a compacted topic deletes its key. Its type is `tombstone`.
    pub fn tombstone(topic: impl Into<Cow<'static, str>>, key: impl Into<String>) -> Self {
        Self::of(topic.into(), "tombstone".into(), None).key(key)
    }

    fn of(topic: Cow<'static, str>, event_type: Cow<'static, str>, payload: Option<String>) -> Self {
        Self {
            id: Uuid::now_v7(),
            has_own_id: false,
            topic,
            event_type,
            version: 1,
            key: None,
            payload,
            headers: BTreeMap::new(),
            metadata: BTreeMap::new(),
            occurred_at: None,
            idempotency_key: None,
            is_global: false,
            deliver_at: None,
            delay: None,
            #[cfg(feature = "runtime")]
            cause: None,
            #[cfg(feature = "runtime")]
            quiet: false,
            #[cfg(feature = "runtime")]
            trace_state: None,
        }
    }

    /// Sets the id, in place of a new one. A group handles an id once per topic.
    pub fn id(self, id: Uuid) -> Self {
        Self { id, has_own_id: true, ..self }
    }

    /// Sets the key that orders the event.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }.changed()
    }

    /// Sets the version.
    pub fn version(self, version: u32) -> Self {
        Self { version, ..self }.changed()
    }

    /// Sets a header. The names that omnibox writes itself are refused when the event is published.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self.changed()
    }

    /// Sets when it happened, in place of the time of publishing. It does not affect order or delivery.
    pub fn occurred_at(self, time: DateTime<Utc>) -> Self {
        Self { occurred_at: Some(time), ..self }.changed()
    }

    /// Names the service that it comes from.
    pub fn source(self, source: impl fmt::Display) -> Self {
        self.with(header::SOURCE, source)
    }

    /// Names the thing that it is about. Order goes by [`key`](Self::key), not by this.
    pub fn aggregate(self, aggregate_type: impl fmt::Display, id: impl fmt::Display) -> Self {
        self.with(header::AGGREGATE_TYPE, aggregate_type).with(header::AGGREGATE_ID, id)
    }

    /// Names the tenant that it belongs to.
    pub fn tenant_id(self, id: impl fmt::Display) -> Self {
        self.with(header::TENANT_ID, id)
    }

    /// Names the request or process that it is part of.
    pub fn correlation_id(self, id: impl fmt::Display) -> Self {
        self.with(header::CORRELATION_ID, id)
    }

    /// Names the message that led to it.
    pub fn causation_id(self, id: impl fmt::Display) -> Self {
        self.with(header::CAUSATION_ID, id)
    }

    /// Sets its W3C trace context.
    pub fn traceparent(self, traceparent: impl fmt::Display) -> Self {
        self.with(header::TRACEPARENT, traceparent)
    }

    /// Publishes it only if no event of its topic and tenant has had this key. A repeat gets the first event's id.
    ///
    /// The key of an event with no tenant counts for every tenant.
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        Self { idempotency_key: Some(key.into()), is_global: false, ..self }.changed()
    }

    /// Like [`idempotency_key`](Self::idempotency_key), and counts for every tenant, whichever the event has or inherits.
    pub fn global_idempotency_key(self, key: impl Into<String>) -> Self {
        Self { is_global: true, ..self.idempotency_key(key) }
    }

    /// Keeps it back until this time, by the database's clock. It replaces a [`delay`](Self::delay).
    pub fn deliver_at(self, time: DateTime<Utc>) -> Self {
        Self { deliver_at: Some(time), delay: None, ..self }.changed()
    }

    /// Keeps it back for this long after it is published. It replaces a [`deliver_at`](Self::deliver_at).
    pub fn delay(self, delay: Duration) -> Self {
        Self { deliver_at: None, delay: Some(delay), ..self }.changed()
    }

    fn with(mut self, name: &'static str, value: impl fmt::Display) -> Self {
        self.metadata.insert(name, value.to_string());
        self.changed()
    }

    /// A clone that is changed is another event, which groups must not take for a copy.
    pub(crate) fn changed(self) -> Self {
        if self.has_own_id { self } else { Self { id: Uuid::now_v7(), ..self } }
    }

    /// Whose idempotency key it has.
    #[cfg(feature = "runtime")]
    pub(crate) fn key_tenant(&self) -> Option<&str> {
        self.metadata.get(header::TENANT_ID).filter(|_| !self.is_global).map(String::as_str)
    }
}

/// Leaves out the payload, the key and the headers.
impl fmt::Debug for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Draft")
            .field("id", &self.id)
            .field("topic", &self.topic)
            .field("event_type", &self.event_type)
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}

/// What `Outbox::publish` takes: a reference to a typed event, or a [`Draft`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be published",
    note = "pass `&event`, where the event derives `EventSchema` and has `topic = \"..\"` in its `#[event(..)]`, or pass a `Draft`"
)]
pub trait IntoDraft {
    /// Serializes the event.
    ///
    /// # Errors
    /// [`Error::InvalidEvent`] if it has no form in JSON.
    fn into_draft(self) -> Result<Draft>;
}

impl IntoDraft for Draft {
    fn into_draft(self) -> Result<Draft> {
        Ok(self)
    }
}

impl<E: Publishable> IntoDraft for &E {
    fn into_draft(self) -> Result<Draft> {
        Draft::new(self)
    }
}
