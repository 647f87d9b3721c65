//! The formats that other producers send, and what a record says once its format is taken off.

mod cloudevents;
mod debezium;
#[cfg(test)]
mod tests;
mod wrapped;
#[cfg(feature = "kafka")]
mod write;

use std::borrow::Cow;

use serde_json::value::RawValue;
#[cfg(feature = "kafka")]
pub use write::Format;

use super::{Headers, Record};
use crate::schema::header::{EVENT_ID, EVENT_TYPE, OCCURRED_AT, SCHEMA_VERSION, SOURCE};

/// What a record's format adds to its headers. It is empty, and allocates nothing, for a bare payload.
#[derive(Clone, Default)]
pub(super) struct Contents {
    /// The format's fields, under the names of our headers.
    fields: Vec<(&'static str, String)>,
    /// The id is unique only together with this.
    pub id_scope: Option<String>,
    /// The payload, where it is not the whole value.
    pub payload: Option<Vec<u8>>,
    /// What a hook has put in place of the source.
    pub source: Option<String>,
    /// Why the record cannot be read.
    pub fault: Option<String>,
}

impl Contents {
    pub(super) fn of(record: &Record) -> Self {
        let mut contents = Self::default();
        if is_our_bare_payload(&record.headers) {
            return contents;
        }
        let (headers, value) = (&record.headers, record.value.as_deref().map(without_byte_order_mark));
        let _recognised = cloudevents::read(headers, value, &mut contents)
            || value.is_some_and(|value| wrapped::read(value, &mut contents))
            || debezium::read(headers, value, &mut contents);
        // omni-box's second name for it.
        contents.add(SOURCE, headers.get("source_service"));
        contents
    }

    pub(super) fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(found, _)| *found == name).map(|(_, value)| value.as_str())
    }

    fn add(&mut self, name: &'static str, value: Option<impl AsRef<str>>) {
        let value = value.as_ref().map(|value| value.as_ref().trim_ascii());
        self.fields.extend(value.filter(|value| !value.is_empty()).map(|value| (name, value.to_owned())));
    }
}

/// Whether omnibox wrote the record with no envelope, whatever its payload looks like. Only then do these
/// headers come in this order: omni-box writes no `occurred_at`, and puts its user's headers first.
fn is_our_bare_payload(headers: &Headers) -> bool {
    let mut names = headers.iter().map(|(name, _)| name);
    [EVENT_ID, EVENT_TYPE, SCHEMA_VERSION, OCCURRED_AT]
        .iter()
        .all(|ours| names.any(|name| name == ours.as_bytes()))
}

pub(super) fn without_byte_order_mark(value: &[u8]) -> &[u8] {
    value.trim_prefix("\u{feff}".as_bytes())
}

/// A JSON string's contents, or a number as it is written.
fn text(json: &RawValue) -> Option<Cow<'_, str>> {
    match json.get().as_bytes().first()? {
        b'"' => serde_json::from_str(json.get()).map(Cow::Owned).ok(),
        b'-' | b'0'..=b'9' => Some(json.get().into()),
        _ => None,
    }
}

/// The members of a JSON object that has no others than `names`, in that order. It gives up at the first other
/// name, which for nearly every bare payload is its first.
fn members<'a, const N: usize>(json: &'a [u8], names: &[&str; N]) -> Option<[Option<&'a RawValue>; N]> {
    use serde::de::{Deserializer as _, Error as _, MapAccess, Visitor};

    #[derive(serde::Deserialize)]
    struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

    struct Only<'n, const N: usize>(&'n [&'n str; N]);

    impl<'a, const N: usize> Visitor<'a> for Only<'_, N> {
        type Value = [Option<&'a RawValue>; N];

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("an envelope")
        }

        fn visit_map<M: MapAccess<'a>>(self, mut object: M) -> Result<Self::Value, M::Error> {
            let mut found = [None; N];
            while let Some(Name(name)) = object.next_key()? {
                match self.0.iter().position(|known| *known == name) {
                    Some(at) if found[at].is_none() => found[at] = Some(object.next_value()?),
                    _ => return Err(M::Error::custom("")),
                }
            }
            Ok(found)
        }
    }

    if !json.trim_ascii_start().starts_with(b"{") {
        return None;
    }
    let mut parser = serde_json::Deserializer::from_slice(json);
    let found = parser.deserialize_map(Only(names)).ok()?;
    parser.end().ok().map(|()| found)
}
