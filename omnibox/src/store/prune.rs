//! Deleting, in small steps, what nobody can need any more.

use std::time::Duration;

use uuid::Uuid;

use super::{Store, StreamId, transact};
use crate::{Result, draft::limits::MAX_DELAY};

/// Rows looked at in one transaction.
const STEP: usize = 2000;

impl Store {
    /// Deletes events older than `age` that every relay has passed. With no relay, that is none.
    pub(crate) async fn prune_log(&self, age: Duration) -> Result<usize> {
        let mut total = 0;
        loop {
            let pruned = transact!(self, Write, |tx| {
                tx.lock_schema().await?;
                // Fails while the sequence is behind: a low position may then be a new event's.
                tx.log_head(0).await?;
                // One statement, so that cursors and gaps are of one moment. A cursor's own row stays.
                tx.query(
                    "DELETE FROM omnibox.log WHERE created_at < {now+ $1} AND position IN (
                        SELECT position FROM omnibox.log WHERE position < (
                            SELECT min(coalesce(
                                (SELECT min(low) FROM omnibox.gaps WHERE queue = relay.queue), relay.position
                            )) FROM omnibox.relays AS relay
                        ) ORDER BY position LIMIT $2
                     ) RETURNING 1",
                )
                .bind(-age.as_secs_f64())
                .bind(STEP as i64)
                .count()
                .await?
            });
            let pruned = self.latch(pruned).await?;
            total += pruned;
            if pruned < STEP {
                return Ok(total);
            }
        }
    }

    /// Deletes the idempotency keys whose event was published, and fell due, more than `age` ago.
    pub(crate) async fn prune_idempotency_keys(&self, age: Duration) -> Result<usize> {
        let mut total = 0;
        loop {
            let pruned = transact!(self, Write, |tx| {
                tx.query(
                    "DELETE FROM omnibox.idempotency_keys WHERE kept_from < {now+ $1} AND (topic, key) IN (
                        SELECT topic, key FROM omnibox.idempotency_keys WHERE kept_from < {now+ $1}
                        ORDER BY kept_from LIMIT $2
                     ) RETURNING 1",
                )
                // A far greater age would overflow the database's time.
                .bind(-age.min(MAX_DELAY).as_secs_f64())
                .bind(STEP as i64)
                .count()
                .await?
            })?;
            total += pruned;
            if pruned < STEP {
                return Ok(total);
            }
        }
    }

    /// Deletes the marks of records sent before this many milliseconds since 1970.
    pub(crate) async fn prune_marks(&self, stream: StreamId, sent_before: i64) -> Result<()> {
        let mut from = Some(Uuid::nil());
        while let Some(low) = from {
            from = transact!(self, Write, |tx| {
                let next = tx
                    .query("SELECT id FROM omnibox.marks WHERE stream = $1 AND id >= $2 ORDER BY id LIMIT 1 OFFSET $3")
                    .bind(stream.0)
                    .bind(low)
                    .bind(STEP as i64)
                    .optional(|row| row.get(0))
                    .await?;
                tx.query(
                    "DELETE FROM omnibox.marks WHERE stream = $1 AND id BETWEEN $2 AND $3 AND sent_at < $4",
                )
                .bind(stream.0)
                .bind(low)
                .bind(next.unwrap_or(Uuid::max()))
                .bind(sent_before)
                .run()
                .await?;
                next
            })?;
        }
        Ok(())
    }
}
