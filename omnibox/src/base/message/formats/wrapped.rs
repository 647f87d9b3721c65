//! The envelopes of omni-box and eventsource. No header announces them, so each is known by its exact members.

use super::{Contents, Input, members, text};
use crate::message::identity::{IdScope, Stated};
use crate::schema::header::{
    AGGREGATE_ID, AGGREGATE_TYPE, CAUSATION_ID, CORRELATION_ID, EVENT_ID, EVENT_TYPE, OCCURRED_AT,
    SCHEMA_VERSION, TENANT_ID,
};

const PAYLOAD: &str = "payload";
const TIMESTAMP: &str = "timestamp";

const NAMES: [&str; 12] = [
    PAYLOAD,
    SCHEMA_VERSION,
    EVENT_TYPE,
    EVENT_ID,
    TIMESTAMP,
    OCCURRED_AT,
    AGGREGATE_TYPE,
    AGGREGATE_ID,
    TENANT_ID,
    "trace_id",
    CORRELATION_ID,
    CAUSATION_ID,
];

/// The members that an envelope must have, and those that it may.
const SHAPES: [(&[&str], &[&str]); 3] = [
    // omni-box, versioned
    (&[PAYLOAD, SCHEMA_VERSION], &[]),
    // omni-box, envelope
    (
        &[PAYLOAD, SCHEMA_VERSION, EVENT_TYPE, AGGREGATE_TYPE, AGGREGATE_ID, TIMESTAMP],
        &["trace_id", CORRELATION_ID, CAUSATION_ID],
    ),
    // eventsource
    (&[PAYLOAD, EVENT_ID, AGGREGATE_TYPE, AGGREGATE_ID, OCCURRED_AT], &[TENANT_ID]),
];

pub(super) fn read(input: &Input<'_>, contents: &mut Contents) -> bool {
    let Some(found) = input.value.and_then(|value| members(value, &NAMES)) else { return false };
    let fits = |(required, optional): &(&[&str], &[&str])| {
        let mut names = NAMES.iter().zip(&found);
        names.all(|(name, json)| optional.contains(name) || required.contains(name) == json.is_some())
    };
    if !SHAPES.iter().any(fits) {
        return false;
    }
    for (name, json) in NAMES.into_iter().zip(found).filter_map(|(name, json)| Some((name, json?))) {
        match name {
            PAYLOAD => contents.payload = Some(json.get().into()),
            EVENT_ID => {
                contents.id = text(json).map(|id| Stated { id: id.as_bytes().into(), scope: IdScope::Topic })
            }
            TIMESTAMP => contents.add(OCCURRED_AT, text(json)),
            // A version that is no text must not pass for version 1.
            SCHEMA_VERSION if json.get() != "null" => contents.add(name, text(json).or(Some("?".into()))),
            _ => contents.add(name, text(json)),
        }
    }
    true
}
