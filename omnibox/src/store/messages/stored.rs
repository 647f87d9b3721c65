//! A stored message, as an operator sees it.

use std::{fmt, sync::Arc};

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::{
    history::History,
    waiting::{read_message, select_message},
};
use crate::{
    message::{Message, Record},
    store::{Queue, Setback, Tx},
};

/// Why a message is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MessageState {
    /// It will run by itself: after a backoff, after those before it, or on a binary that knows it.
    Waiting,
    /// It failed for good, and holds its key until it is retried or discarded, unless its handler releases keys.
    Dead,
    /// No binary of the group handles its type. It holds nothing.
    Unhandled,
}

impl MessageState {
    /// Waiting ones first: a discard that began with the dead would let those behind them run.
    pub(super) const ALL: [Self; 3] = [Self::Waiting, Self::Dead, Self::Unhandled];

    /// The values of the column `state` that it stands for.
    pub(super) fn columns(self) -> &'static [&'static str] {
        match self {
            Self::Waiting => &["waiting", "dying"],
            Self::Dead => &["dead", "released"],
            Self::Unhandled => &["unhandled"],
        }
    }
}

/// In lower case.
impl fmt::Display for MessageState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.columns()[0])
    }
}

/// A record that could not be sent or handled, as it came.
#[derive(Clone)]
#[non_exhaustive]
pub struct StoredMessage {
    /// The number that [`Admin::retry`](crate::Admin::retry) and [`Admin::discard`](crate::Admin::discard) take.
    pub number: i64,
    /// The relay or group that stores it.
    pub queue: Queue,
    /// Why it is stored.
    pub state: MessageState,
    /// Whether later messages of its key wait for it.
    pub holds_key: bool,
    /// Attempts spent.
    pub attempts: u32,
    /// The latest reason. It may quote the payload.
    pub error: Option<String>,
    /// Every reason, oldest first: the first, and up to 24 of the latest.
    pub setbacks: Vec<Setback>,
    /// When it was stored.
    pub stored_at: DateTime<Utc>,
    /// The type that it was routed by.
    pub event_type: String,
    pub(crate) message: Arc<Message>,
}

impl StoredMessage {
    /// The id that its producer gave it.
    pub fn event_id(&self) -> &str {
        &self.message.id
    }

    /// Its topic, key, value and headers.
    pub fn record(&self) -> &Record {
        &self.message.record
    }

    /// The JSON that a handler would be given: the value, less any envelope.
    pub fn payload(&self) -> &[u8] {
        self.message.payload()
    }

    /// The partition that a group read it from. It means nothing unless that was from Kafka.
    pub fn partition(&self) -> i32 {
        self.message.origin.partition
    }

    /// Its offset in that [partition](Self::partition).
    pub fn offset(&self) -> i64 {
        self.message.origin.offset
    }
}

/// Leaves out whatever can hold the payload.
impl fmt::Debug for StoredMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredMessage")
            .field("number", &self.number)
            .field("state", &self.state)
            .field("attempts", &self.attempts)
            .field("topic", &self.record().topic())
            .field("event_type", &self.event_type)
            .finish_non_exhaustive()
    }
}

impl Tx<'_> {
    /// Those of these messages that are stored, by id.
    pub(crate) async fn load(&mut self, ids: &[i64]) -> sqlx::Result<Vec<StoredMessage>> {
        let mut all = self
            .query(select_message!(
                "stored.id AS id, role, name, state, attempts, event_type, history, error, stored_at, event_id
                 FROM omnibox.messages AS stored JOIN omnibox.queues AS queues ON queues.id = stored.queue
                 WHERE stored.id IN (SELECT wanted FROM {rows wanted=$1})"
            ))
            .column(ids.iter().copied())
            .all(|row| {
                let (state, attempts): (&str, i32) = (row.get("state")?, row.get("attempts")?);
                let mut message = read_message(row)?;
                if let Some(id) = row.get("event_id")? {
                    Arc::make_mut(&mut message).id = id;
                }
                Ok(StoredMessage {
                    message,
                    number: row.get("id")?,
                    queue: Queue::of(row.get("role")?, row.get("name")?),
                    state: MessageState::ALL
                        .into_iter()
                        .find(|each| each.columns().contains(&state))
                        .unwrap_or(MessageState::Waiting),
                    holds_key: !matches!(state, "released" | "unhandled"),
                    attempts: attempts.unsigned_abs(),
                    event_type: row.get("event_type")?,
                    setbacks: History::read(row)?.0,
                    error: row.get("error")?,
                    stored_at: row.get("stored_at")?,
                })
            })
            .await?;
        all.sort_by_key(|stored| stored.number);
        Ok(all)
    }
}
