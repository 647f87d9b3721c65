//! What makes two records the same. Nothing else decides that.
//!
//! | A record has | It is a copy of one with the same |
//! |---|---|
//! | a UUID as its `message_id` or `event_id`, or any id from a hook | id |
//! | another `message_id` or `event_id`, which may be counted by key or by tenant | id, key and tenant |
//! | a CloudEvent's id | source and id |
//! | a CloudEvent's id, and another as one of those headers | header, key, type and data |
//! | an `id` header, which as often names an entity | id, key, type and value |
//! | no id | partition, offset and timestamp |

use std::fmt::Write as _;

use uuid::Uuid;

use super::{
    Origin, Record, digest,
    envelope::{EVENT_ID, EVENT_TYPE, MESSAGE_ID},
    formats::{Contents, unquoted},
    mark_of,
};
use crate::schema::header::TENANT_ID;

/// What producers write when they have no id.
const PLACEHOLDERS: [&str; 7] =
    ["", "\"\"", "null", "None", "undefined", "<nil>", "00000000-0000-0000-0000-000000000000"];

/// An id as a record states it.
#[derive(Clone)]
pub(super) struct Stated<B> {
    pub id: B,
    pub scope: IdScope,
}

/// What an id is unique within.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum IdScope {
    Topic,
    /// Its key, and whatever this stands for.
    Key(Option<Vec<u8>>),
    Source(Vec<u8>),
    Contents,
}

#[derive(Clone)]
pub(super) struct Identity {
    /// For people and handlers.
    pub id: String,
    pub mark: Uuid,
    pub former: Option<Former>,
    pub has_id: bool,
}

/// The mark that format 1 gave a record, where that is another.
#[derive(Clone, Copy)]
pub(crate) struct Former {
    pub mark: Uuid,
    /// No other record can have left it.
    pub is_exact: bool,
}

impl Identity {
    /// `headers` are the record's, or their lenient reading. The format's own id comes after ours.
    pub(super) fn of(record: &Record, headers: &super::Headers, contents: &Contents, origin: Origin) -> Self {
        let (own, ours) = (
            contents.id.as_ref(),
            [MESSAGE_ID, EVENT_ID].into_iter().filter_map(|name| headers.get_bytes(name)),
        );
        let scope = |id| match own.filter(|own| matches!(own.scope, IdScope::Source(_)) && own.id != id) {
            // Either ours is its cause's, or its own is drawn anew for each copy.
            Some(_) => {
                let data = contents.payload.as_deref().or(record.value()).unwrap_or_default();
                IdScope::Key(Some(
                    digest(&[contents.field(EVENT_TYPE).unwrap_or_default().as_bytes(), data]).into(),
                ))
            }
            None if is_uuid(without_padding(id)) => IdScope::Topic,
            None => IdScope::Key(record.headers.get_bytes(TENANT_ID).map(Vec::from)),
        };
        let stated = ours
            .map(|id| Stated { id, scope: scope(id) })
            .chain(own.map(|own| Stated { id: &own.id[..], scope: own.scope.clone() }));
        let mut former = None;
        for stated in stated {
            former = former.or_else(|| stated.format_1_mark());
            if let Some(identity) = stated.identity(record) {
                return identity.after(former, || place(record, origin));
            }
        }
        let id = place(record, origin);
        Self { mark: mark_of(id.as_bytes()), id: id.clone(), former: None, has_id: false }
            .after(former, || id)
    }

    /// `None` if the id is blank.
    pub(super) fn from_hook(id: &[u8], record: &Record) -> Option<Self> {
        let stated = Stated { id, scope: IdScope::Topic };
        let former = stated.format_1_mark()?;
        Some(stated.named(record).after(Some(former), String::new))
    }

    /// Takes the mark that format 1 made of an id. Where it saw none, it went by the record's place.
    fn after(self, of_id: Option<Uuid>, place: impl FnOnce() -> String) -> Self {
        let mark = of_id.unwrap_or_else(|| mark_of(place().as_bytes()));
        Self { former: (mark != self.mark).then_some(Former { mark, is_exact: of_id.is_none() }), ..self }
    }
}

impl Stated<&[u8]> {
    fn identity(&self, record: &Record) -> Option<Identity> {
        let is_placeholder =
            PLACEHOLDERS.iter().any(|placeholder| placeholder.as_bytes() == self.id.trim_ascii());
        (!is_placeholder).then(|| self.named(record))
    }

    fn named(&self, record: &Record) -> Identity {
        // Kafka Connect quotes the header if its converter for headers is JSON.
        let bare = if self.scope == IdScope::Contents { unquoted(self.id) } else { None };
        let id = without_padding(bare.as_ref().map_or(self.id, String::as_bytes));
        let mark = match &self.scope {
            IdScope::Topic => mark_of(id),
            IdScope::Key(None) if record.key.is_none() => mark_of(id),
            IdScope::Key(more) => {
                digest(&[id, record.key().unwrap_or_default(), more.as_deref().unwrap_or_default()])
            }
            IdScope::Source(source) => digest(&[source, id]),
            IdScope::Contents => {
                let [ours, theirs] = [EVENT_TYPE, "eventType"].map(|name| record.headers.get_bytes(name));
                let parts = [Some(id), record.key(), ours.or(theirs), record.value()];
                let are_set = parts.map(|part| u8::from(part.is_some()));
                let [id, key, event_type, value] = parts.map(Option::unwrap_or_default);
                digest(&[&are_set, id, key, event_type, value])
            }
        };
        Identity { id: show(id), mark, former: None, has_id: true }
    }

    /// It trimmed every id as text, and took a format's own only if it was text.
    fn format_1_mark(&self) -> Option<Uuid> {
        let id = match self.scope {
            IdScope::Topic | IdScope::Key(_) => self.id,
            IdScope::Source(_) => str::from_utf8(self.id).ok()?.as_bytes(),
            IdScope::Contents => str::from_utf8(self.id).ok()?.trim_matches('"').as_bytes(),
        };
        let id = Some(id.trim_ascii()).filter(|id| !id.is_empty())?;
        Some(if let IdScope::Source(source) = &self.scope { digest(&[source, id]) } else { mark_of(id) })
    }
}

/// The timestamp tells a record from most that have had its offset in a topic of the same name.
fn place(record: &Record, Origin { partition, offset, timestamp }: Origin) -> String {
    format!("{}:{partition}:{offset}:{}", record.topic, timestamp.unwrap_or(0))
}

/// Only around a UUID is white space surely no part of the id.
fn without_padding(id: &[u8]) -> &[u8] {
    let trimmed = id.trim_ascii();
    if trimmed.len() < id.len() && is_uuid(trimmed) { trimmed } else { id }
}

fn is_uuid(id: &[u8]) -> bool {
    id.len() == uuid::fmt::Hyphenated::LENGTH && Uuid::try_parse_ascii(id).is_ok()
}

/// Text as it is, and other bytes as `0x` and their hexadecimal.
fn show(id: &[u8]) -> String {
    let is_text = !id.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    match str::from_utf8(id) {
        Ok(text) if is_text => text.into(),
        _ => id.iter().fold("0x".into(), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        }),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use crate::message::{Headers, Message, Origin, Record};

    const ID_HEADERS: [&str; 4] = ["message_id", "event_id", "ce_id", "id"];

    /// Mostly the bytes that text gives a meaning to.
    fn bytes() -> impl Strategy<Value = Vec<u8>> {
        let telling = proptest::sample::select(&b"\0\t\n\r \"\\a{}1\xff"[..]);
        proptest::collection::vec(prop_oneof![3 => telling, 1 => any::<u8>()], 0..6)
    }

    fn read(record: Record, offset: i64) -> std::sync::Arc<Message> {
        Message::read(record, Origin { partition: 0, offset, timestamp: Some(1) })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4096, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn ids_are_the_same_only_if_their_bytes_are(header in 0..4usize, a in bytes(), b in bytes(), ends: (u8, u8)) {
            // A byte that is no text keeps them from being blank or quoted.
            let ids = [a, b].map(|id| [&id[..id.len() / 2], &[0x80], &id[id.len() / 2..]].concat());
            let ids = [&ids[0], &ids[1], &ids[0]].map(Vec::as_slice);
            let numbers = [ends.0, ends.1, ends.0].map(|end| u64::from(end % 40).to_be_bytes());
            for ids in [ids, numbers.each_ref().map(|number| &number[..])] {
                let [a, b, copy] = [0, 1, 2].map(|at| read(Record::new("t", "1").with_header(ID_HEADERS[header], ids[at]), at as i64));
                prop_assert_eq!((a.mark == b.mark, a.id == b.id), (ids[0] == ids[1], ids[0] == ids[1]));
                prop_assert_eq!(a.mark, copy.mark);
            }
        }

        #[test]
        fn under_an_id_header_a_copy_has_the_same_key_and_value(a in (proptest::option::of(bytes()), proptest::option::of(bytes())), b in (proptest::option::of(bytes()), proptest::option::of(bytes()))) {
            let mark = |(key, value): &(Option<Vec<u8>>, Option<Vec<u8>>), offset| {
                read(Record { key: key.clone(), value: value.clone(), ..Record::tombstone("t") }.with_header("id", "customer-7"), offset).mark
            };
            prop_assert_eq!(mark(&a, 0) == mark(&b, 1), a == b);
            prop_assert_eq!(mark(&a, 0), mark(&a, 1));
        }

        #[test]
        fn any_headers_are_read_in_both_ways_and_kept_as_they_came(given in proptest::collection::vec((0..12usize, bytes(), proptest::option::of(bytes())), 0..6), value in proptest::option::of(bytes())) {
            let known = ID_HEADERS.iter().chain(&["event_type", "schema_version", "ce_type", "CE-Source", "contentType", "eventType"]);
            let known = Vec::from_iter(known.map(|name| name.as_bytes()));
            let headers = Headers::from_iter(given.iter().map(|(name, other, value)| (known.get(*name).copied().unwrap_or(other), value.as_ref())));
            let record = Record { value, ..Record::tombstone("t") }.with_headers(headers);
            let (first, other) = (read(record.clone(), 0), read(record.clone(), 1));
            prop_assert_eq!(first.mark == other.mark, first.has_id);
            for message in [Some(first.clone()), first.read_leniently()].into_iter().flatten() {
                prop_assert!(message.record == record && !message.id.is_empty() && !message.id.contains('\0'));
                prop_assert!(message.lane == first.lane || record.key.is_none());
            }
        }
    }
}
