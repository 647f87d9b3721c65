//! Retrying and discarding stored messages. Messages are locked in the order of their ids, and then holds.

use std::collections::BTreeSet;

use super::history::History;
use crate::{
    message::Lane,
    store::{QueueId, Tx},
};

/// A stored message that this transaction has locked.
struct Locked {
    id: i64,
    /// Its key's, wherever it is stored.
    lane: Lane,
    aside: bool,
    history: History,
}

impl Tx<'_> {
    /// Waits for any handler that is running on one of them.
    async fn lock_messages(&mut self, ids: &[i64]) -> sqlx::Result<Vec<Locked>> {
        self.query(
            "SELECT id, lane, state IN ('released', 'unhandled') AS aside, attempts, history, error, stored_at
             FROM omnibox.messages WHERE id IN (SELECT wanted FROM {rows wanted=$1}) ORDER BY id {for update}",
        )
        .column(ids.iter().copied())
        .all(|row| {
            let (lane, aside) = (Lane(row.get("lane")?), row.get("aside")?);
            let lane = if aside { lane.aside() } else { lane };
            Ok(Locked { id: row.get("id")?, lane, aside, history: History::read(row)? })
        })
        .await
    }

    /// Gives messages a new budget, and returns how many there were. One that stands aside joins its lane's tail.
    pub(crate) async fn retry(&mut self, queue: QueueId, ids: &[i64]) -> sqlx::Result<usize> {
        let locked = self.lock_messages(ids).await?;
        self.query(
            "UPDATE omnibox.messages SET state = 'waiting', attempts = 0, failures = 0, solo_runs = 0,
                retries = retries + 1, history = errors
             FROM {rows wanted=$1 errors=$2} WHERE id = wanted",
        )
        .column(locked.iter().map(|each| each.id))
        .column(locked.iter().map(|each| each.history.to_json()))
        .run()
        .await?;
        let lanes: BTreeSet<_> = locked.iter().map(|each| each.lane).collect();
        // A new id must be drawn under the lane's lock, or it could come before one that has run.
        self.query(
            "INSERT INTO omnibox.holds (queue, lane, needs) SELECT $1, lane, '' FROM {rows lane=$2} WHERE true
             ON CONFLICT (queue, lane) DO UPDATE SET claim = NULL WHERE false",
        )
        .bind(queue.0)
        .column(lanes.iter().map(|lane| lane.0))
        .run()
        .await?;
        let aside = || locked.iter().filter(|each| each.aside);
        self.query(
            "INSERT INTO omnibox.messages (queue, lane, mark, state, attempts, failures, history, quiet, salted, stored_at,
                topic, event_type, key, value, headers, source_partition, source_offset, sent_at, event_id)
             SELECT queue, tail, mark, state, 0, 0, history, quiet, salted, stored_at,
                topic, event_type, key, value, headers, source_partition, source_offset, sent_at, event_id
             FROM {rows wanted=$1 tail=$2} JOIN omnibox.messages ON id = wanted ORDER BY id",
        )
        .column(aside().map(|each| each.id))
        .column(aside().map(|each| each.lane.0))
        .run()
        .await?;
        self.delete_messages(aside()).await?;
        self.wake(queue, &lanes).await.map(|()| locked.len())
    }

    /// Deletes messages, and returns how many there were. Their marks stay, so the broker cannot bring them back.
    pub(crate) async fn discard(&mut self, queue: QueueId, ids: &[i64]) -> sqlx::Result<usize> {
        let locked = self.lock_messages(ids).await?;
        self.delete_messages(locked.iter()).await?;
        let lanes = locked.iter().filter(|each| !each.aside).map(|each| each.lane).collect();
        self.wake(queue, &lanes).await.map(|()| locked.len())
    }

    async fn delete_messages(&mut self, all: impl Iterator<Item = &Locked>) -> sqlx::Result<()> {
        let query =
            self.query("DELETE FROM omnibox.messages WHERE id IN (SELECT wanted FROM {rows wanted=$1})");
        query.column(all.map(|each| each.id)).run().await
    }

    /// Makes lanes due now, unless a worker has them or their heads are dead. Drops the holds of empty ones.
    async fn wake(&mut self, queue: QueueId, lanes: &BTreeSet<Lane>) -> sqlx::Result<()> {
        macro_rules! these {
            () => {
                " WHERE queue = $1 AND lane IN (SELECT wanted FROM {rows wanted=$2})"
            };
        }
        macro_rules! head_state {
            () => {
                "(SELECT state FROM omnibox.messages AS stored WHERE stored.queue = $1
                  AND stored.lane BETWEEN hold.lane AND hold.lane ORDER BY stored.lane, stored.id LIMIT 1)"
            };
        }
        // Locked first, so that the statements after it see all that was added to the lanes.
        for statement in [
            concat!("SELECT 1 FROM omnibox.holds", these!(), " ORDER BY lane {for update}"),
            concat!(
                "DELETE FROM omnibox.holds AS hold",
                these!(),
                " AND claim IS NULL AND ",
                head_state!(),
                " IS NULL"
            ),
            concat!(
                "UPDATE omnibox.holds AS hold SET needs = '', due_at = CASE WHEN ",
                head_state!(),
                " <> 'dead' THEN {now} END",
                these!(),
                " AND claim IS NULL"
            ),
        ] {
            self.query(statement).bind(queue.0).column(lanes.iter().map(|lane| lane.0)).run().await?;
        }
        Ok(())
    }

    /// Clears the errors of these messages.
    pub(crate) async fn erase_errors(&mut self, ids: impl Iterator<Item = i64>) -> sqlx::Result<()> {
        let query = self.query(
            "UPDATE omnibox.messages SET error = 'erased', history = NULL
             WHERE id {among $1} AND (error IS NOT NULL OR history IS NOT NULL)",
        );
        query.column(ids).run().await
    }
}
