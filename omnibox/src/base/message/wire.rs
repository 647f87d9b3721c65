//! What a received record says that it is.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{
    Headers, Lane, Origin, Record, digest,
    envelope::{EVENT_ID, EVENT_TYPE, MESSAGE_ID, OCCURRED_AT, PUBLISHED_AT, SCHEMA_VERSION},
    formats::{Contents, Input, is_ours, respell, without_byte_order_mark},
    identity::{Former, IdScope, Identity},
    mark_of,
};
use crate::{
    Outcome,
    schema::{header::SOURCE, names},
};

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

/// Why no handler can be given a message.
#[derive(Clone)]
pub(crate) struct Fault {
    pub outcome: Outcome,
    /// It may quote the payload.
    pub reason: String,
}

impl Fault {
    pub(crate) fn permanent(reason: impl Into<String>) -> Self {
        Self { outcome: Outcome::Permanent, reason: reason.into() }
    }
}

/// A record, and the identity read from it. Reading never fails: any record can be stored.
#[derive(Clone)]
pub(crate) struct Message {
    pub record: Record,
    pub origin: Origin,
    pub id: String,
    /// Else it is known by its place.
    pub has_id: bool,
    /// Its identity as it is marked.
    pub mark: Uuid,
    pub former: Option<Former>,
    pub lane: Lane,
    pub event_type: String,
    pub version: Option<u32>,
    /// It was handled before a quiet rewind, so its handler publishes nothing.
    pub quiet: bool,
    /// It was handled before a rewind that publishes again, so its handler's events get other ids.
    pub salted: bool,
    /// It has been sent again, and the group has had a later event of its key.
    pub overtaken: bool,
    pub(super) contents: Contents,
    /// The headers of a lenient reading.
    respelled: Option<Headers>,
}

impl Message {
    /// Reads a record literally.
    pub(crate) fn read(record: Record, origin: Origin) -> Arc<Self> {
        Arc::new(Self::with_headers(record, origin, None))
    }

    fn with_headers(record: Record, origin: Origin, respelled: Option<Headers>) -> Self {
        let headers = respelled.as_ref().unwrap_or(&record.headers);
        let contents = Contents::of(Input { headers, value: record.value(), lenient: respelled.is_some() });
        let stated = |name| filled(headers, name).or_else(|| contents.field(name).map(str::as_bytes));
        let Identity { id, mark, former, has_id } = Identity::of(&record, headers, &contents, origin);
        Self {
            origin,
            id,
            has_id,
            mark,
            former,
            lane: Lane::of(&record.topic, record.key(), mark),
            event_type: String::from_utf8_lossy(stated(EVENT_TYPE).unwrap_or(record.topic.as_bytes()))
                .into_owned(),
            version: stated(SCHEMA_VERSION).map_or(Some(1), read_version),
            quiet: false,
            salted: false,
            overtaken: false,
            contents,
            record,
            respelled,
        }
    }

    /// Reads it again, allowing for how frameworks write records. `None` unless that would route it otherwise.
    pub(crate) fn read_leniently(&self) -> Option<Arc<Self>> {
        if is_ours(&self.record.headers) {
            return None;
        }
        let mut other =
            Self::with_headers(self.record.clone(), self.origin, Some(respell(&self.record.headers)));
        if (other.kind(), other.source()) == (self.kind(), self.source()) {
            return None;
        }
        (other.quiet, other.salted) = (self.quiet, self.salted);
        let by_contents = other.contents.id.as_ref().is_some_and(|id| id.scope == IdScope::Contents);
        if by_contents && self.has_id || other.mark == self.mark {
            (other.mark, other.lane, other.former) = (self.mark, self.lane, self.former);
        } else {
            other.former = self.former.or(Some(Former { mark: self.mark, is_exact: true }));
        }
        Some(Arc::new(other))
    }

    /// Returns whether it is one that can be used.
    pub(super) fn set_id(&mut self, id: &[u8]) -> bool {
        let Some(identity) = Identity::from_hook(id, &self.record) else { return false };
        (self.id, self.former, self.has_id) = (identity.id, identity.former, identity.has_id);
        self.set_mark(identity.mark);
        true
    }

    /// For an id that a hook might have replaced: until it can say, only the very same record is a copy.
    pub(super) fn distrust_id(&mut self) {
        let Record { key, value, headers, .. } = &self.record;
        let [key, value] = [key, value].map(|part| part.as_deref().unwrap_or_default());
        self.set_mark(digest(&[key, value, headers.packed()]));
    }

    fn set_mark(&mut self, mark: Uuid) {
        (self.mark, self.lane) = (mark, Lane::of(&self.record.topic, self.record.key(), mark));
    }

    /// Keeps a record with no id from being taken for one that had its place in a topic that this one has replaced.
    pub(crate) fn set_apart(&mut self, topic: Option<Uuid>) {
        self.set_mark(digest(&[self.mark.as_bytes(), topic.unwrap_or_default().as_bytes()]));
    }

    /// What omni-box knew the record by, and whether that is its place, without the timestamp, for want of an id header.
    pub(crate) fn omni_box_mark(&self) -> (Uuid, bool) {
        let Origin { partition, offset, .. } = self.origin;
        match [MESSAGE_ID, EVENT_ID].iter().find_map(|name| filled(&self.record.headers, name)) {
            Some(id) => (mark_of(id), false),
            None => (mark_of(format!("{}:{partition}:{offset}", self.record.topic).as_bytes()), true),
        }
    }

    pub(crate) fn fault(&self) -> Option<&Fault> {
        self.contents.fault.as_ref()
    }

    /// Has it stored as dead, with this reason, unless it has a fault already.
    pub(crate) fn refer_to_operator(&mut self, reason: &str) {
        self.contents.fault.get_or_insert_with(|| Fault::permanent(reason));
    }

    /// Has it marked without a call.
    pub(crate) fn skip(&mut self, reason: &str) {
        self.contents.fault = Some(Fault { outcome: Outcome::Skipped, reason: reason.into() });
    }

    pub(crate) fn kind(&self) -> Kind<'_> {
        if self.record.value.is_some() || self.contents.lacks_data {
            Kind::Event { event_type: &self.event_type, version: self.version }
        } else {
            Kind::Tombstone
        }
    }

    /// A header's text, else the same field of the record's envelope.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.respelled
            .as_ref()
            .unwrap_or(&self.record.headers)
            .get(name)
            .or_else(|| self.contents.field(name))
    }

    /// Like [`Self::header`], for whoever does not know which reading a group would take.
    pub(crate) fn any_reading_of(&self, name: &str) -> Option<String> {
        self.read_leniently().as_deref().unwrap_or(self).header(name).map(Into::into)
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
        uuid::Builder::from_custom_bytes(digest(&parts).into_bytes()).into_uuid()
    }
}

/// A header's value, unless it is blank.
fn filled<'a>(headers: &'a Headers, name: &str) -> Option<&'a [u8]> {
    Some(headers.get_bytes(name)?.trim_ascii()).filter(|value| !value.is_empty())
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
