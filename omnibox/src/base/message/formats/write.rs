//! Puts an event into the format that its readers expect.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{
    Headers,
    cloudevents::{ATTRIBUTES, CONTENT_TYPE, PREFIX, STRUCTURED},
    is_our_bare_payload,
};
use crate::message::Record;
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
        let (headers, mut added) = (&record.headers, Headers::default());
        let mut add = |name: &[u8], value: &str| added.push(name, Some(value.as_bytes()));
        let payload = record.value.as_deref();
        let value = match self {
            Self::Bare => record.value.clone(),
            Self::OmniBoxVersioned => {
                payload.map(|payload| wrap(copy(headers, [SCHEMA_VERSION]), "payload", payload))
            }
            Self::OmniBoxEnvelope => {
                payload.map(|payload| wrap(omni_box_envelope(headers), "payload", payload))
            }
            Self::CloudEventsStructured { source } if payload.is_some() => {
                add(CONTENT_TYPE.as_bytes(), STRUCTURED);
                let all = attributes(headers, source).chain([("datacontenttype", JSON.into())]);
                payload.map(|payload| wrap(all.map(|(name, value)| (name, Some(value))), "data", payload))
            }
            // Only binary mode can carry a tombstone.
            Self::CloudEventsBinary { source } | Self::CloudEventsStructured { source } => {
                if payload.is_some() {
                    add(CONTENT_TYPE.as_bytes(), JSON);
                }
                attributes(headers, source)
                    .for_each(|(name, value)| add([PREFIX, name].concat().as_bytes(), &value));
                record.value.clone()
            }
        };
        let headers = self.headers(headers, &added);
        let (topic, key, layout) = (record.topic.clone(), record.key.clone(), record.layout.clone());
        Cow::Owned(Record { topic, key, value, headers, layout })
    }

    fn headers(&self, own: &Headers, added: &Headers) -> Headers {
        // A reader would take these for the format's.
        let misleads = |name: &[u8]| {
            name.eq_ignore_ascii_case(CONTENT_TYPE.as_bytes())
                || name.starts_with(PREFIX.as_bytes())
                    && (!matches!(self, Self::CloudEventsBinary { .. })
                        || added.iter().any(|(added, _)| added == name))
        };
        // With the time first, our own readers look for a format.
        let part = |time: bool| own.iter().filter(move |(name, _)| (*name == OCCURRED_AT.as_bytes()) == time);
        let mut headers = Headers::with_capacity(own.packed().len() + added.packed().len());
        for (name, value) in
            part(true).chain(part(false)).filter(|(name, _)| !misleads(name)).chain(added.iter())
        {
            headers.push(name, value);
        }
        headers
    }
}

/// A member of a JSON object, whose name needs no escape. `None` is null.
type Member<'a> = (&'static str, Option<Cow<'a, str>>);

fn copy<'a, const N: usize>(
    headers: &'a Headers,
    names: [&'static str; N],
) -> impl Iterator<Item = Member<'a>> {
    names.into_iter().map(|name| (name, headers.get(name).map(Cow::from)))
}

fn omni_box_envelope(headers: &Headers) -> impl Iterator<Item = Member<'_>> {
    let trace = headers.get("trace_id").or_else(|| headers.get(TRACEPARENT)?.split('-').nth(1));
    copy(headers, [CORRELATION_ID, CAUSATION_ID])
        .chain([("trace_id", trace.map(Cow::from))])
        .filter(|(_, value)| value.is_some())
        .chain(copy(headers, [SCHEMA_VERSION, EVENT_TYPE, AGGREGATE_TYPE, AGGREGATE_ID]))
        .chain([("timestamp", headers.get(OCCURRED_AT).map(Cow::from))])
}

fn attributes<'a>(
    headers: &'a Headers,
    source: &'a str,
) -> impl Iterator<Item = (&'static str, Cow<'a, str>)> {
    let stated = ATTRIBUTES.into_iter().filter_map(move |(attribute, name)| {
        let value = headers.get(name).filter(|value| !value.is_empty());
        Some(match name {
            SOURCE => (attribute, utf8_percent_encode(value.unwrap_or(source), NOT_IN_URI).into()),
            _ => (attribute, value?.into()),
        })
    });
    std::iter::once(("specversion", "1.0".into())).chain(stated)
}

/// An object of these members and the payload. That is not parsed, so no digit of it changes.
fn wrap<'a>(members: impl Iterator<Item = Member<'a>>, name: &str, payload: &[u8]) -> Vec<u8> {
    let mut object = Vec::with_capacity(payload.len() + 320);
    let open = |object: &mut Vec<u8>, name: &str| {
        let before = if object.is_empty() { "{\"" } else { ",\"" };
        [before, name, "\":"].iter().for_each(|part| object.extend_from_slice(part.as_bytes()));
    };
    for (name, value) in members {
        open(&mut object, name);
        // Any text has a form in JSON, and a vector takes any number of bytes.
        let _ = serde_json::to_writer(&mut object, &value);
    }
    open(&mut object, name);
    object.extend_from_slice(payload);
    object.push(b'}');
    object
}
