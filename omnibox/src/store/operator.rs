//! Looking at stored messages, and clearing them.

use std::{fmt, ops::RangeInclusive, sync::Arc};

use chrono::{DateTime, Utc};

use super::{
    QueueId, Standing, Tx,
    waiting::{read_message, select_message},
};
use crate::message::{Headers, Lane, Message};

/// Why a message is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageState {
    /// It will run by itself: after a backoff, after those before it, or on a binary that knows it.
    Waiting,
    /// It failed for good, and holds its key until it is retried or discarded, unless its handler releases keys.
    Dead,
    /// No binary of the group handles its type. It holds nothing.
    Unhandled,
}

/// A record that could not be sent or handled, as it came.
#[derive(Clone)]
#[non_exhaustive]
pub struct StoredMessage {
    /// What [`Admin::retry`](crate::Admin::retry) and [`Admin::discard`](crate::Admin::discard) take.
    pub id: i64,
    /// Why it is stored.
    pub state: MessageState,
    /// Attempts spent.
    pub attempts: u32,
    /// The latest reason. It may quote the payload.
    pub error: Option<String>,
    /// When it was stored.
    pub stored_at: DateTime<Utc>,
    pub(crate) message: Arc<Message>,
}

impl StoredMessage {
    /// The id that its producer gave it.
    pub fn message_id(&self) -> &str {
        &self.message.id
    }

    /// The topic, as the code names it.
    pub fn topic(&self) -> &str {
        &self.message.record.topic
    }

    /// The type that it was sent as.
    pub fn event_type(&self) -> &str {
        &self.message.event_type
    }

    /// The record's key.
    pub fn key(&self) -> Option<&[u8]> {
        self.message.record.key.as_deref()
    }

    /// The record's value; `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.message.record.value.as_deref()
    }

    /// The record's headers.
    pub fn headers(&self) -> &Headers {
        &self.message.record.headers
    }
}

/// Leaves out whatever can hold the payload.
impl fmt::Debug for StoredMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredMessage")
            .field("id", &self.id)
            .field("state", &self.state)
            .field("attempts", &self.attempts)
            .field("topic", &self.topic())
            .field("event_type", &self.event_type())
            .finish_non_exhaustive()
    }
}

/// Offsets that the broker dropped before a group had read them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LostRange {
    /// The topic, as the code names it.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// The first and the last offset.
    pub offsets: RangeInclusive<i64>,
    /// When the group noticed.
    pub found_at: DateTime<Utc>,
}

impl Tx<'_> {
    pub(crate) async fn messages(
        &mut self,
        queue: QueueId,
        after: i64,
        limit: usize,
    ) -> sqlx::Result<Vec<StoredMessage>> {
        self.query(select_message!(
            "id, state, attempts, error, stored_at FROM omnibox.messages
             WHERE queue = $1 AND id > $2 ORDER BY id LIMIT $3"
        ))
        .bind(queue.0)
        .bind(after)
        .bind(limit as i64)
        .all(|row| {
            Ok(StoredMessage {
                message: read_message(row)?,
                id: row.get(7)?,
                state: match row.get(8)? {
                    "waiting" | "dying" => MessageState::Waiting,
                    "dead" => MessageState::Dead,
                    _ => MessageState::Unhandled,
                },
                attempts: row.get::<i32>(9)?.unsigned_abs(),
                error: row.get(10)?,
                stored_at: row.get(11)?,
            })
        })
        .await
    }

    /// Gives a message a new budget. One that stands in no lane joins the tail of its own.
    pub(crate) async fn retry(&mut self, id: i64) -> sqlx::Result<bool> {
        let found = self
            .query(select_message!("queue, lane FROM omnibox.messages WHERE id = $1 {for update}"))
            .bind(id)
            .optional(|row| Ok((read_message(row)?, QueueId(row.get(7)?), row.get(8)?)))
            .await?;
        let Some((message, queue, lane)) = found else { return Ok(false) };
        if let Some(lane) = lane {
            self.query(
                "UPDATE omnibox.messages SET state = 'waiting', attempts = 0, failures = 0, solo_runs = 0
                 WHERE id = $1",
            )
            .bind(id)
            .run()
            .await?;
            self.wake(queue, Lane(lane)).await?;
        } else {
            self.discard(id).await?;
            self.enqueue(queue, &[(&message, &Standing::default())]).await?;
        }
        Ok(true)
    }

    /// Deletes a message. Its mark stays, so the broker cannot bring it back.
    pub(crate) async fn discard(&mut self, id: i64) -> sqlx::Result<bool> {
        let delete = self.query("DELETE FROM omnibox.messages WHERE id = $1 RETURNING queue, lane").bind(id);
        let deleted = delete.optional(|row| Ok((QueueId(row.get(0)?), row.get::<Option<_>>(1)?))).await?;
        if let Some((queue, Some(lane))) = deleted {
            self.wake(queue, Lane(lane)).await?;
        }
        Ok(deleted.is_some())
    }

    /// Makes a lane due now, unless a worker has it or its head is dead.
    async fn wake(&mut self, queue: QueueId, lane: Lane) -> sqlx::Result<()> {
        let unclaimed = self.lock_hold(queue, lane).await? == Some(None);
        if unclaimed && self.runnable_head(queue, lane).await?.is_some() {
            self.query("UPDATE omnibox.holds SET needs = '', due_at = {now} WHERE queue = $1 AND lane = $2")
                .bind(queue.0)
                .bind(lane.0)
                .run()
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn losses(&mut self, queue: QueueId) -> sqlx::Result<Vec<LostRange>> {
        self.query(
            "SELECT topic, number, low, high, found_at FROM omnibox.losses JOIN omnibox.streams ON id = stream
             WHERE queue = $1 ORDER BY topic, number, low",
        )
        .bind(queue.0)
        .all(|row| {
            Ok(LostRange {
                topic: row.get(0)?,
                partition: row.get(1)?,
                offsets: row.get(2)?..=row.get(3)?,
                found_at: row.get(4)?,
            })
        })
        .await
    }

    /// Forgets a relay's cursor, so that it no longer keeps the log from being pruned.
    pub(crate) async fn retire(&mut self, queue: QueueId) -> sqlx::Result<()> {
        self.query("DELETE FROM omnibox.relays WHERE queue = $1").bind(queue.0).run().await?;
        self.query("DELETE FROM omnibox.gaps WHERE queue = $1").bind(queue.0).run().await
    }
}
