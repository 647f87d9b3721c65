//! Debezium's outbox router, which is known by its `id` header.

use serde::de::IgnoredAny;

use super::{Contents, Input, members, object, text, unquoted};
use crate::{
    message::identity::{IdScope, Stated},
    schema::header::EVENT_TYPE,
};

pub(super) fn read(&Input { headers, value, lenient }: &Input<'_>, contents: &mut Contents) -> bool {
    let Some(id) = headers.get_bytes("id") else { return false };
    contents.id.get_or_insert_with(|| Stated { id: id.into(), scope: IdScope::Contents });
    if !lenient && str::from_utf8(id).is_err() {
        return false;
    }
    // Kafka Connect quotes a header if its converter for headers is JSON.
    contents.add(EVENT_TYPE, headers.get("eventType").map(|value| value.trim_matches('"')));
    let Some(value) = value else { return true };
    let mut inner = without_schema(value);
    if lenient
        && let Some(envelope) = object(inner.unwrap_or(value))
        && let Some(payload) = envelope.get("payload")
        && let Some(event_type) =
            envelope.get("eventType").or(envelope.get("type")).and_then(|json| text(json))
    {
        contents.add(EVENT_TYPE, Some(event_type));
        inner = Some(payload.get().as_bytes());
    }
    contents.payload = unescaped(inner.unwrap_or(value)).or_else(|| inner.map(Into::into));
    true
}

/// Takes off the wrapper of Kafka Connect's JSON converter.
fn without_schema(value: &[u8]) -> Option<&[u8]> {
    #[derive(serde::Deserialize)]
    struct Schema {
        #[serde(rename = "type")]
        _type: IgnoredAny,
    }

    let [schema, payload] = members(value, &["schema", "payload"])?;
    serde_json::from_str::<Option<Schema>>(schema?.get()).ok()?;
    Some(payload?.get().as_bytes())
}

/// The JSON inside a JSON string.
fn unescaped(value: &[u8]) -> Option<Vec<u8>> {
    let inner = unquoted(value)?;
    serde_json::from_str::<IgnoredAny>(&inner).ok().map(|_| inner.into())
}
