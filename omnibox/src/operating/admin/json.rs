//! The JSON of what holds a record. Keys, headers and values are strings if they are text, and else `{"hex": "…"}`.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{LatestEvent, LoggedEvent, Queue, Slowdown, StoredMessage};
use crate::Record;

fn bytes(bytes: Option<&[u8]>) -> Value {
    let hex =
        |bytes: &[u8]| json!({"hex": String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")))});
    json!(bytes.map(|bytes| str::from_utf8(bytes).map_or_else(|_| hex(bytes), Into::into)))
}

fn with_contents(mut json: Value, record: &Record) -> Value {
    json["headers"] =
        record.headers().iter().map(|(name, value)| json!([bytes(Some(name)), bytes(value)])).collect();
    json["value"] = bytes(record.value());
    json
}

/// Without its headers, its value and its setbacks.
impl Serialize for StoredMessage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        json!({
            "number": self.number,
            "queue": self.queue,
            "state": self.state,
            "holds_key": self.holds_key,
            "topic": self.record().topic(),
            "key": bytes(self.record().key()),
            "event_type": self.event_type,
            "event_id": self.event_id(),
            "attempts": self.attempts,
            "stored_at": self.stored_at,
            "error": self.error,
        })
        .serialize(serializer)
    }
}

impl StoredMessage {
    /// Its JSON with its place on the broker, its headers, its value and its setbacks.
    pub fn to_full_json(&self) -> Value {
        let (mut json, was_read) =
            (with_contents(json!(self), self.record()), matches!(self.queue, Queue::Group(_)));
        json["partition"] = json!(was_read.then(|| self.partition()));
        json["offset"] = json!(was_read.then(|| self.offset()));
        json["history"] = json!(self.setbacks);
        json
    }
}

/// Without its headers and its value.
impl Serialize for LoggedEvent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        json!({
            "position": self.position,
            "event_id": self.id,
            "published_at": self.published_at,
            "topic": self.record.topic(),
            "key": bytes(self.record.key()),
            "event_type": self.record.event_type(),
        })
        .serialize(serializer)
    }
}

impl LoggedEvent {
    /// Its JSON with its headers and its value.
    pub fn to_full_json(&self) -> Value {
        with_contents(json!(self), &self.record)
    }
}

impl Serialize for LatestEvent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let whereabouts =
            self.whereabouts.iter().map(|(queue, state)| json!({"queue": queue, "state": state}));
        json!({"event": self.event, "whereabouts": Vec::from_iter(whereabouts)}).serialize(serializer)
    }
}

pub(super) fn slowdowns<S: Serializer>(all: &[(Queue, Slowdown)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(all.iter().map(|(queue, slowdown)| json!({"queue": queue, "slowdown": slowdown})))
}
