//! Where a topic ended at times past, which tells when the broker has dropped the record of a mark.

use serde::{Deserialize, Serialize};

use crate::{
    message::TopicId,
    store::{StreamId, Tx},
};

/// How long a mark outlasts its record. A relay may send an event again.
pub(crate) const MARK_MARGIN: std::time::Duration = std::time::Duration::from_hours(7 * 24);

/// Every mark from before its time is of a record below these ends.
#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub topic: TopicId,
    /// By partition.
    pub ends: Vec<i64>,
}

impl Tx<'_> {
    /// Adds a checkpoint, and returns the time of the latest that has `expired`. The earlier ones go.
    pub(crate) async fn advance_checkpoints(
        &mut self,
        stream: StreamId,
        (at, checkpoint): (i64, &Checkpoint),
        expired: impl Fn(&Checkpoint) -> bool,
    ) -> sqlx::Result<Option<i64>> {
        self.query(
            "INSERT INTO omnibox.checkpoints (stream, at, extent) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        )
        .bind(stream.0)
        .bind(at)
        .bind(serde_json::json!(checkpoint).to_string())
        .run()
        .await?;
        let (all, mut latest) =
            (self.query("SELECT at, extent FROM omnibox.checkpoints WHERE stream = $1"), None);
        let each = |row: crate::store::query::Row| {
            if expired(&row.json("extent")?) {
                latest = latest.max(Some(row.get::<i64>("at")?));
            }
            Ok(true)
        };
        all.bind(stream.0).each(each).await?;
        let delete = self.query("DELETE FROM omnibox.checkpoints WHERE stream = $1 AND at < $2");
        delete.bind(stream.0).bind(latest).run().await.map(|()| latest)
    }
}
