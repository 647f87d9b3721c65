//! Puts an event into the format that its readers expect.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Map, Value};

use super::{
    Headers, Record,
    cloudevents::{ATTRIBUTES, CONTENT_TYPE, PREFIX, STRUCTURED},
    is_our_bare_payload,
};
use crate::schema::header::{
    AGGREGATE_ID, AGGREGATE_TYPE, CAUSATION_ID, CORRELATION_ID, EVENT_TYPE, OCCURRED_AT, SCHEMA_VERSION,
    SOURCE, TRACEPARENT,
};

const JSON: &str = "application/json";
/// What a URI reference cannot hold, beside all that is not ASCII.
const NOT_IN_URI: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// How events are written. omnibox reads all of them, with no setting.
///
/// Every format keeps the event's key and headers, so an event has one id whichever it is sent in. A tombstone
/// stays a record with no value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// The value is the payload.
    #[default]
    Bare,
    /// omni-box's `{"schema_version", "payload"}`.
    OmniBoxVersioned,
    /// omni-box's full envelope.
    OmniBoxEnvelope,
    /// CloudEvents 1.0, with the attributes in `ce_` headers.
    CloudEventsBinary {
        /// The `source` of an event that states none.
        source: String,
    },
    /// CloudEvents 1.0, with the attributes and the payload in one JSON object.
    CloudEventsStructured {
        /// The `source` of an event that states none.
        source: String,
    },
}

impl Format {
    pub(crate) fn mistake(&self) -> Option<&'static str> {
        let (Self::CloudEventsBinary { source } | Self::CloudEventsStructured { source }) = self else {
            return None;
        };
        source.trim().is_empty().then_some("the CloudEvents formats need a source that is not empty")
    }

    /// A record that is not one of our events, such as another producer's dead letter, stays as it is.
    pub(crate) fn write<'a>(&self, record: &'a Record) -> Cow<'a, Record> {
        if *self == Self::Bare || !is_our_bare_payload(&record.headers) {
            return Cow::Borrowed(record);
        }
        let (headers, mut added) = (&record.headers, Vec::new());
        let wrapper = match self {
            Self::Bare => None,
            Self::OmniBoxVersioned => Some((copy(headers, &[SCHEMA_VERSION]), "payload")),
            Self::OmniBoxEnvelope => Some((omni_box_envelope(headers), "payload")),
            Self::CloudEventsStructured { source } if record.value.is_some() => {
                added.push((CONTENT_TYPE.into(), STRUCTURED.into()));
                let all = attributes(headers, source).chain([("datacontenttype", JSON.into())]);
                Some((all.map(|(name, value)| (name.into(), value.into())).collect(), "data"))
            }
            // Only binary mode can carry a tombstone.
            Self::CloudEventsBinary { source } | Self::CloudEventsStructured { source } => {
                added.extend(record.value.as_ref().map(|_| (CONTENT_TYPE.into(), JSON.into())));
                added.extend(
                    attributes(headers, source).map(|(name, value)| (format!("{PREFIX}{name}"), value)),
                );
                None
            }
        };
        let mut written = record.clone();
        written.headers = self.headers(headers, &added);
        if let (Some((members, name)), Some(payload)) = (wrapper, &record.value) {
            written.value = Some(wrap(members, name, payload));
        }
        Cow::Owned(written)
    }

    fn headers(&self, own: &Headers, added: &[(String, String)]) -> Headers {
        // A reader would take these for the format's.
        let misleads = |name: &[u8]| {
            name.eq_ignore_ascii_case(CONTENT_TYPE.as_bytes())
                || added.iter().any(|(added, _)| added.as_bytes() == name)
                || (name.starts_with(PREFIX.as_bytes()) && !matches!(self, Self::CloudEventsBinary { .. }))
        };
        // With the time first, our own readers look for a format.
        let (time, rest): (Vec<_>, Vec<_>) =
            own.iter().partition(|(name, _)| *name == OCCURRED_AT.as_bytes());
        let mut headers = Headers::default();
        for (name, value) in time.into_iter().chain(rest).filter(|(name, _)| !misleads(name)) {
            headers.push(name, value);
        }
        for (name, value) in added {
            headers.push(name.as_bytes(), Some(value.as_bytes()));
        }
        headers
    }
}

/// These headers as members; null where one is missing.
fn copy(headers: &Headers, names: &[&str]) -> Map<String, Value> {
    names.iter().map(|&name| (name.into(), headers.get(name).into())).collect()
}

fn omni_box_envelope(headers: &Headers) -> Map<String, Value> {
    let mut members = copy(headers, &[CORRELATION_ID, CAUSATION_ID]);
    let trace = headers.get("trace_id").or_else(|| headers.get(TRACEPARENT)?.split('-').nth(1));
    members.insert("trace_id".into(), trace.into());
    members.retain(|_, value| !value.is_null());
    members.extend(copy(headers, &[SCHEMA_VERSION, EVENT_TYPE, AGGREGATE_TYPE, AGGREGATE_ID]));
    members.insert("timestamp".into(), headers.get(OCCURRED_AT).into());
    members
}

fn attributes<'a>(
    headers: &'a Headers,
    source: &'a str,
) -> impl Iterator<Item = (&'static str, String)> + 'a {
    let stated = ATTRIBUTES.into_iter().filter_map(move |(attribute, name)| {
        let value = headers.get(name).filter(|value| !value.is_empty());
        Some(match name {
            SOURCE => (attribute, utf8_percent_encode(value.unwrap_or(source), NOT_IN_URI).to_string()),
            _ => (attribute, value?.to_owned()),
        })
    });
    std::iter::once(("specversion", "1.0".to_owned())).chain(stated)
}

/// Adds the payload to an object that has members already. It is not parsed, so no digit of it changes.
fn wrap(members: Map<String, Value>, name: &str, payload: &[u8]) -> Vec<u8> {
    let object = Value::Object(members).to_string();
    let open = object.strip_suffix('}').unwrap_or(&object);
    [open.as_bytes(), b",\"", name.as_bytes(), b"\":", payload, b"}"].concat()
}
