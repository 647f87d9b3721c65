//! Stored messages and logged events, as rows and as JSON.

use omnibox::admin::{LoggedEvent, StoredMessage};
use serde_json::{Value, json};

use crate::text;

pub(crate) fn message_table(rows: impl IntoIterator<Item = [String; 9]>) -> Vec<String> {
    text::table(["NUMBER", "STATE", "IN", "TOPIC", "KEY", "TYPE", "ATTEMPTS", "STORED", "ERROR"], rows)
}

pub(crate) fn message_row(message: &StoredMessage) -> [String; 9] {
    [
        message.number.to_string(),
        message.state.to_string(),
        format!("{} {}", message.queue.role(), message.queue.name()),
        message.record().topic().into(),
        text::cut(&text::key(message.record()), 40),
        text::cut(&message.event_type, 40),
        message.attempts.to_string(),
        text::time(message.stored_at),
        text::cut(message.error.as_deref().unwrap_or("-"), 80),
    ]
}

/// All but the payload, the headers and the setbacks.
pub(crate) fn message_json(message: &StoredMessage) -> Value {
    json!({
        "number": message.number,
        "queue": message.queue,
        "state": message.state,
        "holds_key": message.holds_key,
        "topic": message.record().topic(),
        "key": text::bytes_json(message.record().key()),
        "event_type": message.event_type,
        "event_id": message.event_id(),
        "attempts": message.attempts,
        "stored_at": message.stored_at,
        "error": message.error,
    })
}

pub(crate) fn event_json(event: &LoggedEvent, payload: bool) -> Value {
    let record = &event.record;
    let mut json = json!({
        "position": event.position,
        "event_id": event.id,
        "published_at": event.published_at,
        "topic": record.topic(),
        "key": text::bytes_json(record.key()),
        "event_type": record.event_type(),
    });
    if payload {
        json["headers"] = text::headers_json(record);
        json["value"] = text::bytes_json(record.value());
    }
    json
}

pub(crate) fn event_row(
    LoggedEvent { position, id, published_at, record, .. }: &LoggedEvent,
    payload: bool,
) -> [String; 7] {
    [
        position.to_string(),
        text::time(*published_at),
        id.to_string(),
        record.topic().into(),
        text::cut(&text::key(record), 40),
        record.event_type().unwrap_or_default().into(),
        if payload { record.value().map_or("(tombstone)".into(), text::bytes) } else { String::new() },
    ]
}
