//! An event that is about to be published, and the limits on it.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use serde::Serialize;
use uuid::Uuid;

use crate::{
    Error, Publishable, Result,
    message::is_reserved_header,
    schema::{encode_json, names},
    store::NewEvent,
};

// Together with our own headers, these fit the 1,000,000 bytes that a Kafka client sends by default.
// The SQL function states the same limits.
const MAX_PAYLOAD: usize = 960 << 10;
const MAX_KEY: usize = 4 << 10;
const MAX_HEADERS: usize = 8 << 10;

/// An event with more than its type says: an id, a key or headers. Or one that has no Rust type.
#[derive(Clone)]
#[must_use]
pub struct Draft {
    id: Uuid,
    topic: Cow<'static, str>,
    event_type: Cow<'static, str>,
    version: u32,
    key: Option<String>,
    headers: BTreeMap<String, String>,
    payload: String,
}

impl Draft {
    /// A typed event, with the topic, type, version and key that it declares.
    ///
    /// # Errors
    /// [`Error::InvalidEvent`] if it has no form in JSON.
    pub fn new<E: Publishable>(event: &E) -> Result<Self> {
        let draft = Self::json(E::topic(), E::EVENT_TYPE, event)?;
        Ok(Self { version: E::VERSION, key: event.key(), ..draft })
    }

    /// Any JSON, as version 1 and without a key.
    ///
    /// # Errors
    /// [`Error::InvalidEvent`] if it has no form in JSON.
    pub fn json(
        topic: impl Into<Cow<'static, str>>,
        event_type: impl Into<Cow<'static, str>>,
        payload: &(impl Serialize + ?Sized),
    ) -> Result<Self> {
        Ok(Self {
            id: Uuid::now_v7(),
            topic: topic.into(),
            event_type: event_type.into(),
            version: 1,
            key: None,
            headers: BTreeMap::new(),
            payload: encode_json(payload).map_err(|error| Error::InvalidEvent(error.to_string()))?,
        })
    }

    /// Sets the id, in place of a new UUIDv7. A group handles an id once per topic.
    pub fn id(self, id: Uuid) -> Self {
        Self { id, ..self }
    }

    /// Sets the key that orders the event.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Sets the version.
    pub fn version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    /// Sets a header. The names that omnibox writes itself are refused when the event is published.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    pub(super) fn event_id(&self) -> Uuid {
        self.id
    }

    /// Roughly the bytes that it adds to a statement.
    pub(super) fn size(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        512 + self.payload.len() + self.key.as_ref().map_or(0, String::len) + headers
    }

    pub(super) fn validated(&self) -> Result<NewEvent<'_>> {
        let headers = (!self.headers.is_empty()).then(|| serde_json::json!(self.headers).to_string());
        self.check(headers.as_deref()).map_err(Error::InvalidEvent)?;
        Ok(NewEvent {
            id: self.id,
            topic: &self.topic,
            event_type: &self.event_type,
            version: self.version.cast_signed(),
            key: self.key.as_deref(),
            headers,
            payload: Some(&self.payload),
        })
    }

    fn check(&self, headers: Option<&str>) -> Result<(), String> {
        names::check_topic(&self.topic)?;
        names::check_event_type(&self.event_type)?;
        names::check_version(self.version)?;
        let key = self.key.as_deref().unwrap_or_default();
        for (what, text, limit) in [
            ("a payload has", &*self.payload, MAX_PAYLOAD),
            ("a key has", key, MAX_KEY),
            ("headers, as JSON, have", headers.unwrap_or_default(), MAX_HEADERS),
        ] {
            if text.len() > limit {
                return Err(format!("{what} at most {limit} bytes, not {}", text.len()));
            }
        }
        if key.contains('\0') {
            return Err("a key holds no NUL".into());
        }
        match self
            .headers
            .keys()
            .find(|name| is_reserved_header(name) || name.is_empty() || name.contains('\0'))
        {
            Some(name) => Err(format!("a header cannot be named {name:?}")),
            None => Ok(()),
        }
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

/// What [`Outbox::publish`](crate::Outbox::publish) takes: a reference to a typed event, or a [`Draft`].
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
