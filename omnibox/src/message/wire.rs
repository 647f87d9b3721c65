//! What a received record says that it is.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{
    Lane, Origin, Record,
    envelope::{EVENT_ID, EVENT_TYPE, MESSAGE_ID, OCCURRED_AT, PUBLISHED_AT, SCHEMA_VERSION},
    formats::{Contents, without_byte_order_mark},
    identity,
};
use crate::schema::{header::SOURCE, names};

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
#[derive(Clone)]
pub(crate) struct Message {
    pub record: Record,
    pub origin: Origin,
    pub id: String,
    /// The id as it is marked.
    pub mark: Uuid,
    pub lane: Lane,
    pub event_type: String,
    pub version: Option<u32>,
    /// It was handled before a quiet rewind, so its handler publishes nothing.
    pub quiet: bool,
    pub(super) contents: Contents,
}

impl Message {
    pub(crate) fn read(record: Record, origin: Origin) -> Arc<Self> {
        let contents = Contents::of(&record);
        let stated = |name| filled(&record, name).or_else(|| contents.field(name).map(str::as_bytes));
        let place;
        let (id, scope) = match (id_header(&record), contents.field(EVENT_ID)) {
            (Some(id), _) => (id, None),
            (None, Some(id)) => (id.as_bytes(), contents.id_scope.as_deref()),
            (None, None) => {
                // The timestamp tells this record from one at the same offset of a recreated topic.
                let Origin { partition, offset, timestamp } = origin;
                place = format!("{}:{partition}:{offset}:{}", record.topic, timestamp.unwrap_or(0));
                (place.as_bytes(), None)
            }
        };
        let mark =
            scope.map_or_else(|| identity::mark_of(id), |scope| identity::digest(&[scope.as_bytes(), id]));
        Arc::new(Self {
            origin,
            id: String::from_utf8_lossy(id).into_owned(),
            mark,
            lane: Lane::of(&record.topic, record.key.as_deref(), mark),
            event_type: String::from_utf8_lossy(stated(EVENT_TYPE).unwrap_or(record.topic.as_bytes()))
                .into_owned(),
            version: stated(SCHEMA_VERSION).map_or(Some(1), read_version),
            quiet: false,
            contents,
            record,
        })
    }

    pub(super) fn set_id(&mut self, id: &[u8]) {
        self.id = String::from_utf8_lossy(id).into_owned();
        self.mark = identity::mark_of(id);
        self.lane = Lane::of(&self.record.topic, self.record.key.as_deref(), self.mark);
    }

    /// What omni-box knew the record by if it has no id header: its place, without the timestamp.
    pub(crate) fn omni_box_place(&self) -> Option<Uuid> {
        let Origin { partition, offset, .. } = self.origin;
        let place = || identity::mark_of(format!("{}:{partition}:{offset}", self.record.topic).as_bytes());
        id_header(&self.record).is_none().then(place)
    }

    /// Why no handler can be given this message. It may quote the payload.
    pub(crate) fn fault(&self) -> Option<&str> {
        self.contents.fault.as_deref()
    }

    pub(crate) fn kind(&self) -> Kind<'_> {
        match self.record.value {
            Some(_) => Kind::Event { event_type: &self.event_type, version: self.version },
            None => Kind::Tombstone,
        }
    }

    /// A header's text, else the same field of the record's envelope.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.record.headers.get(name).or_else(|| self.contents.field(name))
    }

    /// The service that it comes from, as the group's hooks have it.
    pub(crate) fn source(&self) -> Option<&str> {
        self.contents.source.as_deref().or_else(|| self.header(SOURCE))
    }

    /// The JSON to decode; empty for a tombstone.
    pub(crate) fn payload(&self) -> &[u8] {
        let payload = self.contents.payload.as_deref().or(self.record.value.as_deref());
        without_byte_order_mark(payload.unwrap_or_default())
    }

    /// When the event says that it happened, else when it was sent.
    pub(crate) fn occurred_at(&self) -> DateTime<Utc> {
        let stated = self.header(OCCURRED_AT).and_then(read_time);
        stated.or_else(|| DateTime::from_timestamp_millis(self.origin.timestamp?)).unwrap_or_default()
    }

    /// When its transaction published it, as near as the record tells.
    pub(crate) fn published_at(&self) -> DateTime<Utc> {
        self.header(PUBLISHED_AT).and_then(read_time).unwrap_or_else(|| self.occurred_at())
    }

    /// The same on every attempt by `group`, and different for every other message and group.
    pub(crate) fn token(&self, group: &str) -> Uuid {
        let parts = [group.as_bytes(), self.record.topic.as_bytes(), self.mark.as_bytes()];
        uuid::Builder::from_custom_bytes(identity::digest(&parts).into_bytes()).into_uuid()
    }
}

/// A header's value, unless it is blank.
fn filled<'a>(record: &'a Record, name: &str) -> Option<&'a [u8]> {
    Some(record.headers.get_bytes(name)?.trim_ascii()).filter(|value| !value.is_empty())
}

fn id_header(record: &Record) -> Option<&[u8]> {
    filled(record, MESSAGE_ID).or_else(|| filled(record, EVENT_ID))
}

/// The strict parser is several times as fast, and every message's latency is taken from a time.
fn read_time(text: &str) -> Option<DateTime<Utc>> {
    DateTime::parse_from_rfc3339(text).map(|time| time.to_utc()).or_else(|_| text.parse()).ok()
}

/// `2`, `v2` and `2.1.0` are all version 2.
fn read_version(text: &[u8]) -> Option<u32> {
    let text = str::from_utf8(text).ok()?;
    let major = text.trim_prefix(['v', 'V']).split('.').next()?;
    major.parse().ok().filter(|&version| names::check_version(version).is_ok())
}
