//! What the service has published.

use std::{collections::BTreeMap, fmt::Write as _, panic::Location};

use serde_json::{Value, value::RawValue};

use super::{Kit, deliverable::record_of, or_fail};
use crate::{
    Database, Draft, Event, EventSchema, IntoDraft, Record,
    handler::Call,
    message::{Kind, Message, Origin},
    schema::header::IDENTITY,
    store::transact,
};

impl<DB: Database> Kit<DB> {
    /// Every event that has been published and committed, in order. A delayed one counts once it has fallen due.
    pub async fn records(&self) -> Vec<Record> {
        self.log_after(0).await.into_iter().map(|(_, record)| record).collect()
    }

    /// Those of [`records`](Self::records) that are of this type, as a handler of it would get them.
    ///
    /// # Panics
    /// If one of them cannot be read as `E`.
    pub async fn published<E: EventSchema>(&self) -> Vec<Event<E>> {
        let (group, outbox) = (&"test".into(), &self.outbox());
        let messages =
            self.records().await.into_iter().map(|record| Message::read(record, Origin::default()));
        messages
            .filter(|message| matches!(message.kind(), Kind::Event { event_type, .. } if event_type == E::EVENT_TYPE))
            .map(|message| {
                let call = Call { message, others: &[], group, attempt: 1, tx: None, outbox };
                let event = call.event(|message| E::decode(message.version.unwrap_or(0), message.payload()));
                event.unwrap_or_else(|error| panic!("a published {:?} cannot be read: {error}", E::EVENT_TYPE))
            })
            .collect()
    }

    /// Asserts that exactly these events have been published since the last such assertion, in this order.
    ///
    /// It compares topic, type, version, key and payload, and the headers and metadata that a [`Draft`] sets.
    ///
    /// # Panics
    /// If not, with what was published instead.
    #[track_caller]
    pub fn assert_published(
        &mut self,
        expected: impl IntoIterator<Item: IntoDraft>,
    ) -> impl Future<Output = ()> {
        let expected = expected.into_iter().map(|event| or_fail(event.into_draft()));
        self.assert_drafts(expected.collect(), Location::caller())
    }

    /// Like [`assert_published`](Self::assert_published), for no event.
    #[track_caller]
    pub fn assert_nothing_published(&mut self) -> impl Future<Output = ()> {
        self.assert_drafts(Vec::new(), Location::caller())
    }

    async fn assert_drafts(&mut self, expected: Vec<Draft>, at: &'static Location<'static>) {
        let expected: Vec<_> = expected.iter().map(record_of).map(Content::of).collect();
        let fresh =
            self.log_after(0).await.into_iter().filter(|(position, _)| self.asserted.insert(*position));
        let found: Vec<_> = fresh.map(|(_, record)| Content::of(record)).collect();
        let alike =
            expected.iter().zip(&found).take_while(|(expected, found)| expected.admits(found)).count();
        assert!(
            alike == expected.len().max(found.len()),
            "what was published differs at event {} ({at})\nexpected:{}\npublished:{}",
            alike + 1,
            list(&expected),
            list(&found)
        );
    }

    pub(super) async fn log_after(&self, position: i64) -> Vec<(i64, Record)> {
        let mut all = Vec::new();
        or_fail(transact!(self.service.store(), Read, |tx| {
            tx.read_after(position, i32::MAX as usize, |position, event| {
                all.push((position, event.to_record()));
                true
            })
            .await?
        }));
        all
    }
}

/// What an assertion compares.
struct Content {
    /// The topic, the type, the version and the key.
    heading: String,
    /// As it is written.
    payload: Option<String>,
    headers: Vec<(String, String)>,
}

impl Content {
    fn of(record: Record) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let headers =
            record.headers.iter().map(|(name, value)| (text(name), text(value.unwrap_or_default())));
        let headers = headers.filter(|(name, _)| !IDENTITY.contains(&name.as_str())).collect();
        let payload = record.value().map(text);
        let key = record.key().map_or("no key".into(), |key| format!("key {:?}", text(key)));
        let Message { record, event_type, version, .. } = &*Message::read(record, Origin::default());
        let heading = format!("{event_type} v{} on {}, {key}", version.unwrap_or(0), record.topic());
        Self { heading, payload, headers }
    }

    fn admits(&self, found: &Self) -> bool {
        let parsed = |content: &Self| content.payload.as_deref().map(Json::of);
        (&self.heading, parsed(self)) == (&found.heading, parsed(found))
            && self.headers.iter().all(|header| found.headers.contains(header))
    }
}

/// JSON without its layout. Unlike in a `Value`, integers of any length stay apart.
#[derive(PartialEq)]
enum Json {
    Object(BTreeMap<String, Json>),
    Array(Vec<Json>),
    Other(Value),
    Written(String),
}

impl Json {
    fn of(text: &str) -> Self {
        if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
            return Self::Object(
                members.into_iter().map(|(name, json)| (name, Self::of(json.get()))).collect(),
            );
        }
        if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
            return Self::Array(items.into_iter().map(|json| Self::of(json.get())).collect());
        }
        let is_integer = text.trim().trim_prefix('-').bytes().all(|byte| byte.is_ascii_digit());
        serde_json::from_str(text)
            .ok()
            .filter(|_| !is_integer)
            .map_or_else(|| Self::Written(text.trim().into()), Self::Other)
    }
}

fn list(all: &[Content]) -> String {
    let mut text = String::from(if all.is_empty() { " nothing" } else { "" });
    for (number, Content { heading, payload, headers }) in (1..).zip(all) {
        let payload = payload.as_deref().unwrap_or("no value");
        _ = write!(text, "\n  {number}. {heading}: {payload}");
        headers.iter().for_each(|(name, value)| _ = write!(text, "\n       {name}: {value:?}"));
    }
    text
}
