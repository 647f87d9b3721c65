//! A record as a broker carries it.

use std::{fmt, sync::Arc};

use super::{
    Headers, Layout,
    envelope::{EVENT_ID, EVENT_TYPE, SCHEMA_VERSION},
};

/// The bytes of one record, under the topic's name in the code.
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct Record {
    pub(crate) topic: Arc<str>,
    pub(crate) key: Option<Vec<u8>>,
    /// `None` is a tombstone.
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Headers,
    /// Decides its partition, where a relay sends it to a broker.
    pub(crate) layout: Option<Arc<Layout>>,
}

impl Record {
    /// A record with no key and no headers.
    pub fn new(topic: &str, value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..Self::tombstone(topic) }
    }

    /// A record with no value.
    pub fn tombstone(topic: &str) -> Self {
        Self { topic: topic.into(), key: None, value: None, headers: Headers::default(), layout: None }
    }

    /// Sets the key, which records are ordered by.
    pub fn with_key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Sets the id by which a group knows a duplicate.
    pub fn with_id(self, id: impl fmt::Display) -> Self {
        self.with_header(EVENT_ID, id.to_string())
    }

    /// Sets the type and the version that choose the handler.
    pub fn with_event_type(self, event_type: &str, version: u32) -> Self {
        self.with_header(EVENT_TYPE, event_type).with_header(SCHEMA_VERSION, format!("{version}.0.0"))
    }

    /// Adds a header after the others.
    pub fn with_header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push(name.as_bytes(), Some(value.as_ref()));
        self
    }

    /// Replaces all headers, the id and the type among them.
    pub fn with_headers(self, headers: Headers) -> Self {
        Self { headers, ..self }
    }

    /// The topic, as the code names it.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The key.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// The value; `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    /// The headers.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// The `event_id` header, which every record from the outbox has.
    pub fn id(&self) -> Option<&str> {
        self.headers.get(EVENT_ID)
    }

    /// The `event_type` header, which every record from the outbox has.
    pub fn event_type(&self) -> Option<&str> {
        self.headers.get(EVENT_TYPE)
    }

    /// Roughly the memory that this record takes.
    pub(crate) fn size(&self) -> usize {
        let length = |part: &Option<Vec<u8>>| part.as_ref().map_or(0, Vec::len);
        length(&self.key) + length(&self.value) + self.headers.packed().len()
    }
}

/// Leaves out the key, the value and the headers' values.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("topic", &self.topic)
            .field("headers", &self.headers)
            .finish_non_exhaustive()
    }
}

/// Where a received record stood on the broker.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Origin {
    pub partition: i32,
    pub offset: i64,
    /// Milliseconds since 1970, if the broker gave any.
    pub timestamp: Option<i64>,
}
