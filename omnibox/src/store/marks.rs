//! The marks that make a message's effects happen once.

use std::collections::HashSet;

use super::{QueueId, StreamId, Tx};
use crate::message::Message;

/// The id of the transaction that a handler was given.
#[derive(Clone, Copy)]
pub(crate) struct Xid(pub(super) i64);

/// What the group knows of a message that has just arrived.
pub(crate) enum Seen<T> {
    /// It has been handled or stored.
    Before,
    /// Earlier messages of its key are waiting or dead.
    KeyHeld,
    New(T),
}

fn sent_at(message: &Message) -> i64 {
    message.origin.timestamp.unwrap_or_else(|| chrono::Utc::now().timestamp_millis())
}

impl Tx<'_> {
    /// Marks a message ahead of its handler. A replica that is handling it too is waited for.
    pub(crate) async fn mark(
        &mut self,
        queue: QueueId,
        stream: StreamId,
        message: &Message,
    ) -> sqlx::Result<Seen<Xid>> {
        let marked = self
            .query(
                "INSERT INTO omnibox.marks (stream, id, sent_at) VALUES ($1, $2, $3)
                 ON CONFLICT DO NOTHING RETURNING {xid}, {held $4, $5}",
            )
            .bind(stream.0)
            .bind(message.mark)
            .bind(sent_at(message))
            .bind(queue.0)
            .bind(message.lane.0)
            .optional(|row| Ok(if row.get(1)? { Seen::KeyHeld } else { Seen::New(Xid(row.get(0)?)) }))
            .await?;
        Ok(marked.unwrap_or(Seen::Before))
    }

    /// Like [`Self::mark`], for a handler that is marked afterwards.
    pub(crate) async fn look_up(
        &mut self,
        queue: QueueId,
        stream: StreamId,
        message: &Message,
    ) -> sqlx::Result<Seen<()>> {
        self.query("SELECT EXISTS (SELECT 1 FROM omnibox.marks WHERE stream = $1 AND id = $2), {held $3, $4}")
            .bind(stream.0)
            .bind(message.mark)
            .bind(queue.0)
            .bind(message.lane.0)
            .one(|row| {
                Ok(match (row.get(0)?, row.get(1)?) {
                    (true, _) => Seen::Before,
                    (false, true) => Seen::KeyHeld,
                    (false, false) => Seen::New(()),
                })
            })
            .await
    }

    /// Marks messages, and says of each whether this call did. Holds must be read after it, not with it:
    /// a mark that it waited for may have come with one.
    pub(crate) async fn mark_all(&mut self, messages: &[(StreamId, &Message)]) -> sqlx::Result<Vec<bool>> {
        let marked = self
            .query(
                "INSERT INTO omnibox.marks (stream, id, sent_at)
                 SELECT stream, id, sent_at FROM {rows stream=$1 id=$2 sent_at=$3} WHERE true
                 ON CONFLICT DO NOTHING RETURNING stream, id",
            )
            .column(messages.iter().map(|(stream, _)| stream.0))
            .column(messages.iter().map(|(_, message)| message.mark))
            .column(messages.iter().map(|(_, message)| sent_at(message)))
            .all(|row| Ok((StreamId(row.get(0)?), row.get(1)?)))
            .await?;
        let mut marked = HashSet::<_>::from_iter(marked);
        Ok(messages.iter().map(|(stream, message)| marked.remove(&(*stream, message.mark))).collect())
    }
}
