//! What a received record says that it is.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{
    Lane, Origin, Record,
    envelope::{EVENT_ID, EVENT_TYPE, MESSAGE_ID, OCCURRED_AT, SCHEMA_VERSION},
    identity,
};
use crate::schema::names;

/// What a record says that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind<'a> {
    /// `version` is `None` where the header names no version that could exist.
    Event {
        event_type: &'a str,
        version: Option<u32>,
    },
    Tombstone,
}

/// Something on a topic that a binary has a handler for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Registration {
    Type(String),
    AnyType,
    Tombstones,
}

/// A record, and the identity read from it. Reading never fails: any record can be stored.
pub(crate) struct Message {
    pub record: Record,
    pub origin: Origin,
    pub id: String,
    /// The id as it is marked.
    pub mark: Uuid,
    pub lane: Lane,
    pub event_type: String,
    pub version: Option<u32>,
}

impl Message {
    pub(crate) fn read(record: Record, origin: Origin) -> Arc<Self> {
        let header = |name| {
            let value = record.headers.get_bytes(name)?.trim_ascii();
            (!value.is_empty()).then_some(value)
        };
        let place;
        let id = match header(MESSAGE_ID).or_else(|| header(EVENT_ID)) {
            Some(id) => id,
            None => {
                // The timestamp tells this record from one at the same offset of a recreated topic.
                let Origin { partition, offset, timestamp } = origin;
                place = format!("{}:{partition}:{offset}:{}", record.topic, timestamp.unwrap_or(0));
                place.as_bytes()
            }
        };
        let mark = identity::mark_of(id);
        Arc::new(Self {
            origin,
            id: String::from_utf8_lossy(id).into_owned(),
            mark,
            lane: Lane::of(&record.topic, record.key.as_deref(), mark),
            event_type: String::from_utf8_lossy(header(EVENT_TYPE).unwrap_or(record.topic.as_bytes()))
                .into_owned(),
            version: header(SCHEMA_VERSION).map_or(Some(1), read_version),
            record,
        })
    }

    pub(crate) fn kind(&self) -> Kind<'_> {
        match self.record.value {
            Some(_) => Kind::Event { event_type: &self.event_type, version: self.version },
            None => Kind::Tombstone,
        }
    }

    /// A header's text, else the same field of the record's envelope.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.record.headers.get(name)
    }

    /// The JSON to decode; empty for a tombstone.
    pub(crate) fn payload(&self) -> &[u8] {
        let value = self.record.value.as_deref().unwrap_or_default();
        value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value)
    }

    /// When the event says that it happened, else when it was sent.
    pub(crate) fn occurred_at(&self) -> DateTime<Utc> {
        let stated = self.header(OCCURRED_AT).and_then(|text| text.parse().ok());
        stated.or_else(|| DateTime::from_timestamp_millis(self.origin.timestamp?)).unwrap_or_default()
    }

    /// The same on every attempt by `group`, and different for every other message and group.
    pub(crate) fn token(&self, group: &str) -> Uuid {
        let parts = [group.as_bytes(), self.record.topic.as_bytes(), self.mark.as_bytes()];
        uuid::Builder::from_custom_bytes(identity::digest(&parts).into_bytes()).into_uuid()
    }
}

/// `2`, `v2` and `2.1.0` are all version 2.
fn read_version(text: &[u8]) -> Option<u32> {
    let text = str::from_utf8(text).ok()?;
    let major = text.strip_prefix(['v', 'V']).unwrap_or(text).split('.').next()?;
    major.parse().ok().filter(|&version| names::check_version(version).is_ok())
}
