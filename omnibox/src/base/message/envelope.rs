//! The record that an event leaves as.

use std::{collections::BTreeMap, io::Write};

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{Headers, Record};
use crate::schema::header::IDENTITY;
pub(super) use crate::schema::header::{EVENT_ID, EVENT_TYPE, MESSAGE_ID, OCCURRED_AT, SCHEMA_VERSION};

/// Written where `occurred_at` is not the time at which the event entered the log.
pub(super) const PUBLISHED_AT: &str = "omnibox_published_at";

/// An event on its way out.
pub(crate) struct Envelope<'a> {
    pub id: Uuid,
    pub topic: &'a str,
    pub event_type: &'a str,
    pub version: i32,
    pub key: Option<&'a str>,
    pub payload: Option<&'a str>,
    /// Metadata and the user's headers, as a JSON object.
    pub headers: Option<&'a str>,
    pub occurred_at: DateTime<Utc>,
    pub published_at: DateTime<Utc>,
}

impl Envelope<'_> {
    /// Roughly the memory that its record takes.
    pub(crate) fn size(&self) -> usize {
        160 + self.event_type.len()
            + [self.key, self.payload, self.headers].into_iter().flatten().map(str::len).sum::<usize>()
    }

    pub(crate) fn to_record(&self) -> Record {
        let mut headers = Headers::with_capacity(160 + self.event_type.len());
        let mut put = |name: &str, value: &[u8]| headers.push(name.as_bytes(), Some(value));
        put(EVENT_ID, self.id.hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes());
        put(EVENT_TYPE, self.event_type.as_bytes());
        let mut version = std::io::Cursor::new([0; 16]);
        // Sixteen bytes hold any i32 and the suffix.
        let _ = write!(version, "{}.0.0", self.version);
        put(SCHEMA_VERSION, &version.get_ref()[..version.position() as usize]);
        let text = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Micros, true);
        put(OCCURRED_AT, text(self.occurred_at).as_bytes());
        if self.published_at != self.occurred_at {
            put(PUBLISHED_AT, text(self.published_at).as_bytes());
        }

        type Object<'a> = BTreeMap<String, &'a RawValue>;
        let own = self.headers.and_then(|json| serde_json::from_str::<Object<'_>>(json).ok());
        for (name, json) in own.iter().flatten().filter(|(name, _)| !IDENTITY.contains(&name.as_str())) {
            // Anything but a string goes as it is written, so no digit of a number changes.
            let text = serde_json::from_str::<String>(json.get());
            put(name, text.as_deref().unwrap_or(json.get()).as_bytes());
        }
        Record {
            topic: self.topic.into(),
            key: self.key.map(Into::into),
            value: self.payload.map(Into::into),
            headers,
            layout: None,
        }
    }
}
