//! Work that one replica at a time does now and then, and the ages that it goes by.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::{
    draft::limits::MAX_DELAY,
    store::{QueueId, Tx},
};

/// Prunes every table but the marks.
pub(crate) const TABLES_CHORE: &str = "tables";

impl QueueId {
    pub(crate) fn marks_chore(self) -> String {
        format!("marks {}", self.0)
    }
}

/// How long what is no longer needed is kept. Ages above a hundred years count as a hundred years.
///
/// ```
/// # use std::time::Duration;
/// let retention = omnibox::admin::Retention::default().with_events(Duration::from_hours(30 * 24));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Retention {
    /// Events that every relay has passed, from when they were published. The default is 7 days.
    #[serde(rename = "events_seconds", serialize_with = "seconds")]
    pub events: Duration,
    /// Idempotency keys, from when their event was published or fell due. The default is 30 days.
    #[serde(rename = "idempotency_keys_seconds", serialize_with = "seconds")]
    pub idempotency_keys: Duration,
}

fn seconds<S: serde::Serializer>(age: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(age.as_secs())
}

impl Default for Retention {
    fn default() -> Self {
        // `omnibox.tend_partitions` states the first too.
        Self { events: Duration::from_hours(7 * 24), idempotency_keys: Duration::from_hours(30 * 24) }
    }
}

impl Retention {
    /// Sets [`events`](Self::events).
    #[must_use]
    pub fn with_events(self, age: Duration) -> Self {
        Self { events: age, ..self }
    }

    /// Sets [`idempotency_keys`](Self::idempotency_keys).
    #[must_use]
    pub fn with_idempotency_keys(self, age: Duration) -> Self {
        Self { idempotency_keys: age, ..self }
    }

    fn ages(&mut self) -> [(&'static str, &mut Duration); 2] {
        [("events", &mut self.events), ("idempotency keys", &mut self.idempotency_keys)]
    }
}

impl Tx<'_> {
    pub(crate) async fn retention(&mut self) -> sqlx::Result<Retention> {
        let query = self.query("SELECT name, seconds FROM omnibox.retention");
        let stored: Vec<(String, f64)> = query.all(|row| Ok((row.get("name")?, row.get("seconds")?))).await?;
        let mut retention = Retention::default();
        for (name, age) in retention.ages() {
            if let Some((_, seconds)) = stored.iter().find(|(stored, _)| stored == name) {
                *age = Duration::try_from_secs_f64(*seconds).unwrap_or(MAX_DELAY);
            }
        }
        Ok(retention)
    }

    /// Returns whether that changed anything. If so, pruning is due at once.
    pub(crate) async fn set_retention(&mut self, mut retention: Retention) -> sqlx::Result<bool> {
        retention.ages().into_iter().for_each(|(_, age)| *age = MAX_DELAY.min(*age));
        if self.retention().await? == retention {
            return Ok(false);
        }
        for (name, age) in retention.ages() {
            self.query("INSERT INTO omnibox.retention (name, seconds) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET seconds = $2")
                .bind(name)
                .bind(age.as_secs_f64())
                .run()
                .await?;
        }
        self.put_chore_off(TABLES_CHORE, Duration::ZERO).await.map(|()| true)
    }

    /// Takes a chore that is due, for this long. One that is new is first due after `every`.
    pub(crate) async fn claim_chore(
        &mut self,
        name: &str,
        every: Duration,
        claim: Duration,
    ) -> sqlx::Result<bool> {
        let due = self.query("SELECT due_at <= {now} FROM omnibox.chores WHERE name = $1").bind(name);
        match due.optional_value().await? {
            None => self.put_chore_off(name, every).await.map(|()| false),
            Some(false) => Ok(false),
            Some(true) => {
                self.ensure_whole(false).await?;
                let take = self.query("UPDATE omnibox.chores SET due_at = {now+ $2} WHERE name = $1 AND due_at <= {now} RETURNING 1");
                Ok(take.bind(name).bind(claim.as_secs_f64()).count().await? > 0)
            }
        }
    }

    pub(crate) async fn put_chore_off(&mut self, name: &str, by: Duration) -> sqlx::Result<()> {
        self.query(
            "INSERT INTO omnibox.chores (name, due_at, wanted_at) VALUES ($1, {now+ $2}, {now+ $2})
             ON CONFLICT (name) DO UPDATE SET due_at = excluded.due_at",
        )
        .bind(name)
        .bind(by.as_secs_f64())
        .run()
        .await
    }

    pub(crate) async fn finish_chore(&mut self, name: &str, again_in: Duration) -> sqlx::Result<()> {
        let query =
            self.query("UPDATE omnibox.chores SET due_at = {now+ $2}, wanted_at = {now+ $2} WHERE name = $1");
        query.bind(name).bind(again_in.as_secs_f64()).run().await
    }

    /// The marks of a group that is not running wait for it.
    pub(crate) async fn chores_wanted_at(&mut self) -> sqlx::Result<Option<DateTime<Utc>>> {
        self.query(
            "SELECT min(wanted_at) FROM omnibox.chores
             WHERE name = $1 OR name IN (SELECT 'marks ' || queue FROM omnibox.replicas WHERE alive_until > {now})",
        )
        .bind(TABLES_CHORE)
        .value()
        .await
    }
}
