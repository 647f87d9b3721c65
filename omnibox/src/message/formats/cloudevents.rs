//! CloudEvents 1.0 over Kafka, in binary and in structured mode.

use std::collections::HashMap;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::value::RawValue;

use super::{Contents, Headers, text};
use crate::schema::header::{
    AGGREGATE_ID, AGGREGATE_TYPE, CAUSATION_ID, CORRELATION_ID, EVENT_ID, EVENT_TYPE, OCCURRED_AT,
    SCHEMA_VERSION, SOURCE, TENANT_ID, TRACEPARENT,
};

pub(super) const CONTENT_TYPE: &str = "content-type";
pub(super) const STRUCTURED: &str = "application/cloudevents+json";
pub(super) const PREFIX: &str = "ce_";

/// Each attribute, and our header for it.
pub(super) const ATTRIBUTES: [(&str, &str); 11] = [
    ("id", EVENT_ID),
    ("source", SOURCE),
    ("type", EVENT_TYPE),
    ("time", OCCURRED_AT),
    ("schemaversion", SCHEMA_VERSION),
    ("correlationid", CORRELATION_ID),
    ("causationid", CAUSATION_ID),
    ("traceparent", TRACEPARENT),
    ("aggregatetype", AGGREGATE_TYPE),
    ("aggregateid", AGGREGATE_ID),
    ("tenantid", TENANT_ID),
];

pub(super) fn read(headers: &Headers, value: Option<&[u8]>, contents: &mut Contents) -> bool {
    if let Some(value) = value.filter(|_| is_structured(headers)) {
        contents.fault = structured(value, contents).err().map(|why| format!("its CloudEvent {why}"));
    } else if headers.get("ce_id").is_some() {
        for (attribute, name) in ATTRIBUTES {
            contents.add(name, headers.get(&format!("{PREFIX}{attribute}")));
        }
        // An event with no data.
        contents.payload = value.filter(|value| value.is_empty()).map(|_| b"null".into());
    } else {
        return false;
    }
    contents.id_scope = contents.field(SOURCE).map(Into::into);
    true
}

fn is_structured(headers: &Headers) -> bool {
    headers.iter().any(|(name, value)| {
        let media_type = || value?.split(|&byte| byte == b';').next();
        name.eq_ignore_ascii_case(CONTENT_TYPE.as_bytes())
            && media_type()
                .is_some_and(|found| found.trim_ascii().eq_ignore_ascii_case(STRUCTURED.as_bytes()))
    })
}

fn structured(value: &[u8], contents: &mut Contents) -> Result<(), &'static str> {
    let event: HashMap<String, &RawValue> = serde_json::from_slice(value).or(Err("is not a JSON object"))?;
    let member = |name| event.get(name).copied().filter(|json| json.get() != "null");
    for (attribute, name) in ATTRIBUTES {
        contents.add(name, member(attribute).and_then(text));
    }
    if [EVENT_ID, SOURCE, EVENT_TYPE].into_iter().any(|name| contents.field(name).is_none()) {
        return Err("lacks one of `id`, `source` and `type`");
    }
    contents.payload = Some(match (member("data"), member("data_base64")) {
        (Some(data), _) => data.get().into(),
        (None, Some(encoded)) => {
            let decoded = text(encoded).and_then(|encoded| BASE64_STANDARD.decode(&*encoded).ok());
            decoded.ok_or("has a `data_base64` that is not base64")?
        }
        (None, None) => b"null".into(),
    });
    Ok(())
}
