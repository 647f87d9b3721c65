//! From what a test hands over to the record that a broker would bring.

use chrono::Utc;

use super::or_fail;
use crate::{Draft, EventSchema, Record, message::Envelope};

/// What a [`Kit`](super::Kit) delivers: a reference to a typed event of any version, a [`Draft`] or a [`Record`].
///
/// A typed event gets a new id each time. If it names no topic, as an old version need not, it goes to the one
/// on which its type is handled. A draft's delay and idempotency key belong to publishing, and count for nothing.
pub trait Deliverable: sealed::IntoRecord {}

impl<T: sealed::IntoRecord> Deliverable for T {}

pub(super) mod sealed {
    pub trait IntoRecord {
        fn into_record(self, topic_of: &dyn Fn(&str) -> String) -> crate::Record;
    }
}

impl sealed::IntoRecord for Record {
    fn into_record(self, _: &dyn Fn(&str) -> String) -> Record {
        self
    }
}

impl sealed::IntoRecord for Draft {
    fn into_record(self, _: &dyn Fn(&str) -> String) -> Record {
        record_of(&self)
    }
}

impl<E: EventSchema> sealed::IntoRecord for &E {
    fn into_record(self, topic_of: &dyn Fn(&str) -> String) -> Record {
        let topic = E::TOPIC.map_or_else(|| topic_of(E::EVENT_TYPE), String::from);
        let draft = or_fail(Draft::json(topic, E::EVENT_TYPE, E::VERSION, self));
        Draft { key: self.key(), ..draft }.into_record(topic_of)
    }
}

/// The record that a draft would leave as.
pub(super) fn record_of(draft: &Draft) -> Record {
    or_fail(draft.check());
    let occurred_at = draft.occurred_at.unwrap_or_else(Utc::now);
    let envelope = Envelope {
        id: draft.id,
        topic: &draft.topic,
        event_type: &draft.event_type,
        version: draft.version.cast_signed(),
        key: draft.key.as_deref(),
        payload: draft.payload.as_deref(),
        headers: None,
        occurred_at,
        published_at: occurred_at,
    };
    let own = draft.headers.iter().map(|(name, value)| (name.as_str(), value));
    let headers = draft.metadata.iter().map(|(name, value)| (*name, value)).chain(own);
    headers.fold(envelope.to_record(), |record, (name, value)| record.with_header(name, value))
}
