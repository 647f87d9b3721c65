//! Debezium's outbox router, which is known by its `id` header.

use serde::de::IgnoredAny;

use super::{Contents, Headers, members};
use crate::schema::header::{EVENT_ID, EVENT_TYPE};

pub(super) fn read(headers: &Headers, value: Option<&[u8]>, contents: &mut Contents) -> bool {
    // Kafka Connect quotes a header if its converter for headers is JSON.
    let header = |name| headers.get(name).map(|value| value.trim_matches('"'));
    let Some(id) = header("id") else { return false };
    contents.add(EVENT_ID, Some(id));
    contents.add(EVENT_TYPE, header("eventType"));
    if let Some(value) = value {
        let inner = without_schema(value);
        contents.payload = unescaped(inner.unwrap_or(value)).or_else(|| inner.map(Into::into));
    }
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
    if !value.trim_ascii_start().starts_with(b"\"") {
        return None;
    }
    let inner: String = serde_json::from_slice(value).ok()?;
    serde_json::from_str::<IgnoredAny>(&inner).ok().map(|_| inner.into())
}
