//! What the test kit does to the tables. The database's clock cannot be moved, so the due times are.

use std::any::Any;

use chrono::{DateTime, TimeDelta, Utc};
use sqlx::Pool;

use super::{
    Database, QueueId, Store, Tx,
    database::{AnyPool, each_driver},
};
use crate::message::Lane;

impl Store {
    /// `None` if it is another driver's.
    pub(crate) fn pool<DB: Database>(&self) -> Option<&Pool<DB>> {
        each_driver!(AnyPool, &self.0.pool, |pool| (pool as &dyn Any).downcast_ref())
    }
}

impl Tx<'_> {
    /// Ends the wait of a lane, unless its head is dead.
    pub(crate) async fn make_due(&mut self, queue: QueueId, lane: Lane) -> sqlx::Result<()> {
        self.query(
            "UPDATE omnibox.holds SET due_at = {now} WHERE queue = $1 AND lane = $2 AND due_at > {now}",
        )
        .bind(queue.0)
        .bind(lane.0)
        .run()
        .await
    }

    /// Brings every delayed event this much nearer, and keeps their order.
    pub(crate) async fn hasten_delayed(&mut self, by: TimeDelta) -> sqlx::Result<()> {
        let all: Vec<(i64, DateTime<Utc>)> = self
            .query("SELECT id, due_at FROM omnibox.delayed")
            .all(|row| Ok((row.get("id")?, row.get("due_at")?)))
            .await?;
        self.query("UPDATE omnibox.delayed SET due_at = due FROM {rows event=$1 due=$2} WHERE id = event")
            .column(all.iter().map(|(id, _)| *id))
            .column(all.iter().map(|(_, due)| *due - by))
            .run()
            .await
    }
}
