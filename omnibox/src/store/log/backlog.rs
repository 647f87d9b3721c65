//! How much is left to do, and how far back the log reaches.

use chrono::{DateTime, Utc};

use crate::store::{QueueId, Tx};

impl Tx<'_> {
    /// A relay's saved position, and whether the log has an event that it has not passed.
    pub(crate) async fn relay_backlog(&mut self, relay: QueueId) -> sqlx::Result<(i64, bool)> {
        let found = self
            .query(
                "SELECT position, position < coalesce((SELECT max(position) FROM omnibox.log), 0) OR EXISTS (
                    SELECT 1 FROM omnibox.gaps JOIN omnibox.log AS log ON log.position BETWEEN low AND high
                    WHERE queue = $1
                 ) OR EXISTS (SELECT 1 FROM omnibox.deferred WHERE queue = $1) AS is_behind FROM omnibox.relays WHERE queue = $1",
            )
            .bind(relay.0)
            .optional(|row| Ok((row.get("position")?, row.get("is_behind")?)))
            .await?;
        Ok(found.unwrap_or_default())
    }

    /// Whether any replica is working on a stored message.
    pub(crate) async fn is_claimed(&mut self, queue: QueueId) -> sqlx::Result<bool> {
        let query = self.query("SELECT 1 FROM omnibox.holds WHERE queue = $1 AND claim IS NOT NULL LIMIT 1");
        Ok(query.bind(queue.0).count().await? > 0)
    }

    /// When the log's first event was published, in milliseconds since 1970.
    pub(crate) async fn oldest_event(&mut self) -> sqlx::Result<Option<i64>> {
        let query = self.query("SELECT created_at FROM omnibox.log ORDER BY position LIMIT 1");
        query.optional(|row| Ok(row.get::<DateTime<Utc>>("created_at")?.timestamp_millis())).await
    }

    /// Lets a group mark the records of a topic that it has no route on.
    pub(crate) async fn add_stream(&mut self, queue: QueueId, topic: &str) -> sqlx::Result<()> {
        // As when routes are added, which would fail on a row that came meanwhile.
        self.lock_schema().await?;
        let query =
            self.query("INSERT INTO omnibox.streams (queue, topic, upgraded_at) VALUES ($1, $2, NULL) ON CONFLICT DO NOTHING");
        query.bind(queue.0).bind(topic).run().await
    }
}
