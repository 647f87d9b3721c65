//! The ids that a client has learned for its topics.
//!
//! When a topic is deleted and created again, librdkafka carries on with the old one's offsets and leader epochs, so the
//! client must be replaced. It says so only in its debug log. That shares a queue with the records, so the line comes
//! before any record of the new topic.

use std::{collections::HashMap, sync::OnceLock};

use base64::{Engine as _, prelude::BASE64_STANDARD_NO_PAD};
use parking_lot::Mutex;
use rdkafka::{ClientConfig, config::RDKafkaLogLevel};
use uuid::Uuid;

/// Has a client log what [`TopicIds::read`] needs.
pub(super) fn watch(config: &mut ClientConfig) {
    let contexts = config.get("debug").map_or("metadata".into(), |own| format!("{own},metadata"));
    config.set("debug", contexts).set_log_level(RDKafkaLogLevel::Debug);
}

#[derive(Default)]
pub(super) struct TopicIds {
    /// By the name on the broker. `None` is a topic that was missing.
    known: Mutex<HashMap<String, Option<Uuid>>>,
    replaced: OnceLock<String>,
}

impl TopicIds {
    /// Takes any line of the client's log.
    pub(super) fn read(&self, line: &str) {
        if let Some((topic, id)) = new_id(line) {
            self.note(topic, Some(id));
        }
    }

    pub(super) fn note(&self, topic: &str, id: Option<Uuid>) {
        if self.known.lock().insert(topic.into(), id).is_some_and(|before| before != id) {
            self.replaced.get_or_init(|| topic.into());
        }
    }

    /// The first topic that has had two ids.
    pub(super) fn replaced(&self) -> Option<&str> {
        self.replaced.get().map(String::as_str)
    }
}

/// From `… Topic orders changed id from OLD to NEW`.
fn new_id(line: &str) -> Option<(&str, Uuid)> {
    let (before, ids) = line.split_once(" changed id from ")?;
    let id = BASE64_STANDARD_NO_PAD.decode(ids.rsplit(' ').next()?).ok()?;
    Some((before.rsplit(' ').next()?, Uuid::from_slice(&id).ok().filter(|id| !id.is_nil())?))
}
