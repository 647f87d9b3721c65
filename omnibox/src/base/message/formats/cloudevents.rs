//! CloudEvents 1.0 over Kafka, in binary and in structured mode.

use std::collections::HashMap;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::value::RawValue;

use super::{Contents, Headers, Input, object, text};
use crate::message::{
    Fault,
    identity::{IdScope, Stated},
};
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

pub(super) fn read(&Input { headers, value, lenient }: &Input<'_>, contents: &mut Contents) -> bool {
    let binary_id = headers.get_bytes("ce_id");
    // Dapr, for one, announces it by no header.
    let unannounced = || {
        let event = object(value.filter(|_| lenient && binary_id.is_none())?)?;
        ["specversion", "id", "source", "type"].iter().all(|name| event.contains_key(*name)).then_some(event)
    };
    let event = value.filter(|_| is_structured(headers)).map(object).or_else(|| unannounced().map(Some));
    if let Some(event) = event {
        let read = event.ok_or("is not a JSON object").and_then(|event| structured(&event, contents));
        contents.fault = read.err().map(|why| Fault::permanent(format!("its CloudEvent {why}")));
        return true;
    }
    let Some(id) = binary_id else { return false };
    contents.id = Some(stated(id, headers.get_bytes("ce_source")));
    if !lenient && str::from_utf8(id).is_err() {
        return false;
    }
    for (attribute, name) in ATTRIBUTES {
        contents.add(name, headers.get(&format!("{PREFIX}{attribute}")));
    }
    contents.lacks_data = lenient && value.is_none() && contents.field(EVENT_TYPE).is_some();
    contents.payload = (contents.lacks_data || value.is_some_and(<[u8]>::is_empty)).then(|| b"null".into());
    true
}

fn stated(id: &[u8], source: Option<&[u8]>) -> Stated<Vec<u8>> {
    let source = source.map(<[u8]>::trim_ascii).filter(|source| !source.is_empty());
    Stated { id: id.into(), scope: source.map_or(IdScope::Topic, |source| IdScope::Source(source.into())) }
}

fn is_structured(headers: &Headers) -> bool {
    headers.iter().any(|(name, value)| {
        let media_type = || value?.split(|&byte| byte == b';').next();
        name.eq_ignore_ascii_case(CONTENT_TYPE.as_bytes())
            && media_type()
                .is_some_and(|found| found.trim_ascii().eq_ignore_ascii_case(STRUCTURED.as_bytes()))
    })
}

fn structured(event: &HashMap<String, &RawValue>, contents: &mut Contents) -> Result<(), &'static str> {
    let member = |name| event.get(name).copied();
    for (attribute, name) in ATTRIBUTES {
        contents.add(name, member(attribute).and_then(text));
    }
    let source = contents.field(SOURCE).map(str::as_bytes);
    contents.id = member("id").and_then(text).map(|id| stated(id.as_bytes(), source));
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
