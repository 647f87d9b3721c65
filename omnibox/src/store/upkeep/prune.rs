//! Deleting, in small steps, what nobody can need any more.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use uuid::Uuid;

use crate::{
    Result,
    draft::limits::MAX_DELAY,
    store::{Store, StreamId, Tx, transact},
};

/// Rows looked at in one transaction.
const STEP: usize = 2000;
/// How long operators' actions and lost ranges are on record.
const RECORD_AGE: Duration = Duration::from_hours(400 * 24);
/// How long the row of a process stays that never said that it had stopped.
const REPLICA_AGE: Duration = Duration::from_hours(24);
/// Partitions added or dropped at one time. Each stops publishers for a moment.
const MOST_PARTITIONS: usize = 8;

/// Seconds from now to that long ago. A far greater age would overflow the database's time.
pub(in crate::store) fn ago(age: Duration) -> f64 {
    -age.min(MAX_DELAY).as_secs_f64()
}

/// Rests after a step for as long as it took, which leaves the database to others half of the time.
async fn paced<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    let began = Instant::now();
    let done = step.await?;
    tokio::time::sleep(began.elapsed()).await;
    Ok(done)
}

/// Repeats a step until it deletes fewer rows than it may.
async fn in_steps<F: Future<Output = Result<usize>>>(step: impl Fn() -> F) -> Result<usize> {
    let mut total = 0;
    loop {
        let pruned = paced(step()).await?;
        total += pruned;
        if pruned < STEP {
            return Ok(total);
        }
    }
}

impl Store {
    /// Deletes events older than `age` that every relay has passed. With no relay, that is none.
    pub(crate) async fn prune_log(&self, age: Duration) -> Result<usize> {
        // Under an old snapshot, deleted rows would be read again at each step.
        let from = AtomicI64::new(0);
        in_steps(|| async {
            let pruned = transact!(self, Write, |tx| {
                tx.lock_schema().await?;
                // Fails while the sequence is behind: a low position may then be a new event's.
                tx.log_head(0).await?;
                // One statement, so that cursors and gaps are of one moment. A cursor's own row stays.
                tx.query(
                    "DELETE FROM omnibox.log WHERE created_at < {now+ $1} AND position IN (
                        SELECT position FROM omnibox.log WHERE position > $3 AND position < (SELECT position FROM omnibox.passed)
                        ORDER BY position LIMIT $2
                     ) RETURNING position",
                )
                .bind(ago(age))
                .bind(STEP as i64)
                .bind(from.load(Relaxed))
                .all(|row| row.get("position").map(|position| from.fetch_max(position, Relaxed)))
                .await?
                .len()
            });
            self.latch(pruned).await
        })
        .await
    }

    /// Adds and drops partitions of the log. Returns whether it has any.
    pub(crate) async fn tend_partitions(&self) -> Result<bool> {
        if transact!(self, Read, |tx| tx.partitioned_up_to().await?)?.is_none() {
            return Ok(false);
        }
        for _ in 0..MOST_PARTITIONS {
            let step = async {
                transact!(self, Write, |tx| {
                    tx.lock_schema().await?;
                    tx.query("SELECT omnibox.tend_partitions()").value::<bool>().await?
                })
            };
            if !paced(step).await? {
                break;
            }
        }
        Ok(true)
    }

    /// Deletes the idempotency keys whose event was published, and fell due, more than `age` ago.
    pub(crate) async fn prune_idempotency_keys(&self, age: Duration) -> Result<usize> {
        let delete = "DELETE FROM omnibox.idempotency_keys WHERE kept_from < {now+ $1} AND (topic, key) IN (
            SELECT topic, key FROM omnibox.idempotency_keys WHERE kept_from < {now+ $1} ORDER BY kept_from LIMIT $2
         ) RETURNING 1";
        self.prune_with(delete, age).await
    }

    /// Deletes old actions and lost ranges, and what replays and crashed processes have left.
    pub(crate) async fn prune_records(&self) -> Result<usize> {
        let actions = "DELETE FROM omnibox.actions WHERE at < {now+ $1}
            AND id IN (SELECT id FROM omnibox.actions ORDER BY id LIMIT $2) RETURNING 1";
        let losses = "DELETE FROM omnibox.losses WHERE (stream, number, low, high) IN (
            SELECT stream, number, low, high FROM omnibox.losses WHERE found_at < {now+ $1} LIMIT $2) RETURNING 1";
        let replicas = "DELETE FROM omnibox.replicas WHERE (id, queue) IN (
            SELECT id, queue FROM omnibox.replicas WHERE alive_until < {now+ $1} LIMIT $2) RETURNING 1";
        let replay_keys = "DELETE FROM omnibox.replay_keys WHERE (replay, lane) IN (SELECT replay, lane FROM omnibox.replay_keys
            WHERE replay = (SELECT id FROM omnibox.replays WHERE prunable_at < {now+ $1}
                            AND EXISTS (SELECT 1 FROM omnibox.replay_keys WHERE replay = id) LIMIT 1) LIMIT $2) RETURNING 1";
        let replays = "DELETE FROM omnibox.replays WHERE id IN (SELECT id FROM omnibox.replays WHERE prunable_at < {now+ $1}
            AND NOT EXISTS (SELECT 1 FROM omnibox.replay_keys WHERE replay = id) LIMIT $2) RETURNING 1";
        let mut of_replays = 0;
        while let pruned @ 1.. = self.prune_with(replay_keys, Duration::ZERO).await? {
            of_replays += pruned;
        }
        Ok(of_replays
            + self.prune_with(replays, Duration::ZERO).await?
            + self.prune_with(actions, RECORD_AGE).await?
            + self.prune_with(losses, RECORD_AGE).await?
            + self.prune_with(replicas, REPLICA_AGE).await?)
    }

    async fn prune_with(&self, delete: &str, age: Duration) -> Result<usize> {
        in_steps(|| async {
            transact!(self, Write, |tx| tx.query(delete).bind(ago(age)).bind(STEP as i64).count().await?)
        })
        .await
    }

    /// Deletes the marks that were made before this many milliseconds since 1970.
    pub(crate) async fn prune_marks(&self, stream: StreamId, made_before: i64) -> Result<usize> {
        // One that does not say when was made before the upgrade, or goes by its record's time.
        let delete = "DELETE FROM omnibox.marks WHERE stream = $1 AND id BETWEEN $2 AND $3 AND coalesce(marked_at, sent_at) < $4
            AND (marked_at IS NOT NULL OR NOT EXISTS (SELECT 1 FROM omnibox.streams WHERE id = abs($1) AND upgraded_at >= $4))
            RETURNING 1";
        let mut total = 0;
        for stream in [stream.0, -stream.0] {
            let mut from = Some(Uuid::nil());
            while let Some(low) = from {
                let step = async {
                    transact!(self, Write, |tx| {
                        let (high, next) = tx.marks_from(stream, low).await?;
                        (
                            tx.query(delete)
                                .bind(stream)
                                .bind(low)
                                .bind(high)
                                .bind(made_before)
                                .count()
                                .await?,
                            next,
                        )
                    })
                };
                let pruned;
                (pruned, from) = paced(step).await?;
                total += pruned;
            }
        }
        Ok(total)
    }
}

impl Tx<'_> {
    /// The last id of a step through a stream's marks that begins at `low`, and the first of the next.
    pub(in crate::store) async fn marks_from(
        &mut self,
        stream: i32,
        low: Uuid,
    ) -> sqlx::Result<(Uuid, Option<Uuid>)> {
        let query = self.query(
            "SELECT id FROM omnibox.marks WHERE stream = $1 AND id >= $2 ORDER BY id LIMIT 2 OFFSET $3",
        );
        let ids = query.bind(stream).bind(low).bind(STEP as i64).values().await?;
        Ok(if let [last, next] = ids[..] { (last, Some(next)) } else { (Uuid::max(), None) })
    }

    /// The first position that no partition of the log is for. `None` unless it is partitioned.
    pub(super) async fn partitioned_up_to(&mut self) -> sqlx::Result<Option<i64>> {
        if !self.store.is_postgres() {
            return Ok(None);
        }
        self.query("SELECT max(high) FROM omnibox.log_partitions").value().await
    }
}
