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

pub(crate) fn event_json(event: &LoggedEvent, payload: bool) -> Value {
    if payload { event.to_full_json() } else { json!(event) }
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
