//! Events that wait for their time: moving them into the log, and cancelling them.

use std::time::Duration;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use crate::{
    Result,
    store::{PUBLISHED, Store, Tx, Writer, database::Dialect, transact},
};

/// Events moved in one transaction. Even the largest are copied well within its time limit.
const STEP: usize = 200;

impl Store {
    /// Moves what is due into the log, and says how long it is until the next event is due. That is zero while
    /// a due event is locked by a cancel that has not committed.
    pub(crate) async fn promote_due(&self) -> Result<Option<Duration>> {
        let next = self.next_due().await?;
        if next != Some(Duration::ZERO) {
            return Ok(next);
        }
        loop {
            let moved = transact!(self, Write, |tx| tx.promote().await?)?;
            PUBLISHED.notify_waiters();
            if moved < STEP {
                return self.next_due().await;
            }
        }
    }

    async fn next_due(&self) -> Result<Option<Duration>> {
        let next =
            self.glance("SELECT due_at, {now} AS now FROM omnibox.delayed ORDER BY due_at LIMIT 1", |row| {
                let (due, now): (DateTime<Utc>, DateTime<Utc>) = (row.get("due_at")?, row.get("now")?);
                Ok((due - now).to_std().unwrap_or_default())
            });
        Ok(next.await?.pop())
    }
}

impl Tx<'_> {
    async fn promote(&mut self) -> sqlx::Result<usize> {
        // Replicas take turns, or a later step could reach the log before an earlier one.
        self.lock_schema().await?;
        self.ensure_whole(false).await?;
        // The row lock decides between this and a cancel. A cancel's transaction may stay open for long.
        let ids: Vec<i64> = self
            .query(
                "SELECT id FROM omnibox.delayed WHERE due_at <= {now} ORDER BY due_at, id LIMIT $1
                 {for update} {skip locked}",
            )
            .bind(STEP as i64)
            .values()
            .await?;
        for statement in [
            "INSERT INTO omnibox.log (event_id, occurred_at, topic, event_type, version, key, headers, payload)
             SELECT event_id, occurred_at, topic, event_type, version, key, headers, payload FROM omnibox.delayed
             WHERE id IN (SELECT due FROM {rows due=$1}) ORDER BY due_at, id",
            "DELETE FROM omnibox.delayed WHERE id IN (SELECT due FROM {rows due=$1})",
        ] {
            self.query(statement).column(ids.iter().copied()).run().await?;
        }
        Ok(ids.len())
    }
}

impl Writer<'_> {
    pub(crate) async fn cancel(&mut self, event_id: Uuid) -> sqlx::Result<bool> {
        let cancel = match self.dialect() {
            Dialect::Postgres => "SELECT 1 WHERE omnibox.cancel($1)",
            Dialect::Sqlite => "DELETE FROM omnibox.delayed WHERE event_id = $1 RETURNING 1",
        };
        Ok(self.query(cancel).bind(event_id).count().await? > 0)
    }
}
