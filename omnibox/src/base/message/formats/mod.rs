//! The formats that other producers send, and what a record says once its format is taken off.

mod cloudevents;
mod debezium;
mod spelling;
#[cfg(test)]
mod tests;
mod wrapped;
#[cfg(feature = "kafka")]
mod write;

use std::{borrow::Cow, collections::HashMap};

use serde_json::value::RawValue;
#[cfg(feature = "kafka")]
pub use write::Format;

pub(super) use self::spelling::{respell, unquoted};
use super::{Fault, Headers, identity::Stated};
use crate::schema::header::{EVENT_ID, EVENT_TYPE, OCCURRED_AT, SCHEMA_VERSION, SOURCE};

/// Each says whether the record is of its format, and the first that does is the last to be asked.
const FORMATS: [fn(&Input<'_>, &mut Contents) -> bool; 3] =
    [cloudevents::read, wrapped::read, debezium::read];

/// A record, for a format to look at.
pub(super) struct Input<'a> {
    pub headers: &'a Headers,
    pub value: Option<&'a [u8]>,
    /// Read literally, it has found no handler, so a format may also know it by less certain signs.
    pub lenient: bool,
}

/// What a record's format adds to its headers. It is empty, and allocates nothing, for a bare payload.
#[derive(Clone, Default)]
pub(super) struct Contents {
    /// The format's fields, under the names of our headers.
    fields: Vec<(&'static str, String)>,
    pub id: Option<Stated<Vec<u8>>>,
    /// The payload, where it is not the whole value.
    pub payload: Option<Vec<u8>>,
    /// It is an event, although it has no value.
    pub lacks_data: bool,
    /// What a hook has put in place of the source.
    pub source: Option<String>,
    pub fault: Option<Fault>,
}

impl Contents {
    pub(super) fn of(input: Input<'_>) -> Self {
        let mut contents = Self::default();
        if is_our_bare_payload(input.headers) {
            return contents;
        }
        let input = Input { value: input.value.map(without_byte_order_mark), ..input };
        let _recognised = FORMATS.iter().any(|read| read(&input, &mut contents));
        // omni-box's second name for it.
        contents.add(SOURCE, input.headers.get("source_service"));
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

/// Whether omnibox wrote the record, in any format. Other programs may copy the names, but hardly how each is written.
pub(super) fn is_ours(headers: &Headers) -> bool {
    let [id, event_type, version, time] =
        [EVENT_ID, EVENT_TYPE, SCHEMA_VERSION, OCCURRED_AT].map(|name| headers.get(name));
    id.is_some_and(|id| uuid::Uuid::try_parse(id).is_ok())
        && event_type.is_some()
        && version.is_some_and(|version| version.ends_with(".0.0"))
        && time.is_some_and(|time| time.ends_with('Z'))
}

pub(super) fn without_byte_order_mark(value: &[u8]) -> &[u8] {
    value.trim_prefix("\u{feff}".as_bytes())
}

/// A JSON object's members, but those that are null.
fn object(json: &[u8]) -> Option<HashMap<String, &RawValue>> {
    let mut members: HashMap<_, &RawValue> = serde_json::from_slice(json).ok()?;
    members.retain(|_, json| json.get() != "null");
    Some(members)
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
