//! The topics that services have declared.

use std::{fmt, time::Duration};

use serde::Serialize;

use super::Tx;
use crate::schema::names;

const MAX_PARTITIONS: i32 = 100_000;
/// Kafka counts replicas in 16 bits.
const MAX_REPLICATION: i32 = i16::MAX as i32;
/// As Kafka writes it.
const FOREVER: i64 = -1;

/// A topic as a service wants it to be. [`Builder::topic`](crate::Builder::topic) has it created if it is missing.
///
/// ```
/// # use std::time::Duration;
/// let orders = omnibox::Topic::new("orders").partitions(12).retention(Duration::from_hours(30 * 24));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[must_use]
pub struct Topic {
    pub(crate) name: String,
    pub(crate) partitions: Option<i32>,
    pub(crate) replication: Option<i32>,
    pub(crate) retention_ms: Option<i64>,
    pub(crate) compacted: bool,
}

impl Topic {
    /// By its name in the code. A prefix or a mapping gives its name on the broker.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), partitions: None, replication: None, retention_ms: None, compacted: false }
    }

    /// How many partitions it has, and so how many replicas of a group can share it. The default is the broker's.
    pub fn partitions(self, count: u32) -> Self {
        Self { partitions: Some(count.try_into().unwrap_or(i32::MAX)), ..self }
    }

    /// How many brokers keep each record. The default is 3, or all of a smaller cluster. With 3 or more, a record
    /// is acknowledged once at least two have it.
    pub fn replication(self, brokers: u32) -> Self {
        Self { replication: Some(brokers.try_into().unwrap_or(i32::MAX)), ..self }
    }

    /// How long records are kept; [`Duration::MAX`] is for ever. The default is the broker's, or for ever if the
    /// topic is compacted.
    pub fn retention(self, age: Duration) -> Self {
        Self { retention_ms: Some(age.as_millis().try_into().unwrap_or(FOREVER)), ..self }
    }

    /// Has the broker drop a record once a later one has its key. A group that is behind then skips it.
    pub fn compacted(self) -> Self {
        Self { compacted: true, ..self }
    }

    /// Its name in the code.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn mistakes(&self) -> Vec<String> {
        let outside = |count: Option<i32>, most| count.is_some_and(|count| !(1..=most).contains(&count));
        let found = [
            names::check_topic(&self.name).err().map(|rule| rule.to_string()),
            outside(self.partitions, MAX_PARTITIONS)
                .then(|| format!("it must have 1 to {MAX_PARTITIONS} partitions")),
            outside(self.replication, MAX_REPLICATION)
                .then(|| format!("its replication must be from 1 to {MAX_REPLICATION}")),
            (self.retention_ms == Some(0)).then(|| "its retention must be at least a millisecond".into()),
        ];
        found.into_iter().flatten().map(|mistake| format!("topic {:?}: {mistake}", self.name)).collect()
    }

    /// As in `7days`, for a retention in Kafka's terms.
    pub(crate) fn span(retention_ms: i64) -> String {
        let age = u64::try_from(retention_ms).map(Duration::from_millis);
        age.map_or("forever".into(), |age| humantime::format_duration(age).to_string())
    }
}

/// As in `orders: partitions 12, retention 7days`.
impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = [
            self.partitions.map(|count| format!("partitions {count}")),
            self.replication.map(|count| format!("replication {count}")),
            self.retention_ms.map(|age| format!("retention {}", Self::span(age))),
            self.compacted.then(|| "compacted".into()),
        ];
        let settings = Vec::from_iter(settings.into_iter().flatten()).join(", ");
        write!(f, "{}: {}", self.name, if settings.is_empty() { "the defaults" } else { &settings })
    }
}

impl Tx<'_> {
    /// By name.
    pub(crate) async fn topics(&mut self) -> sqlx::Result<Vec<Topic>> {
        self.query(
            "SELECT name, partitions, replication, retention_ms, compacted FROM omnibox.topics ORDER BY name",
        )
        .all(|row| {
            Ok(Topic {
                name: row.get("name")?,
                partitions: row.get("partitions")?,
                replication: row.get("replication")?,
                retention_ms: row.get("retention_ms")?,
                compacted: row.get("compacted")?,
            })
        })
        .await
    }

    /// Returns whether that changed anything.
    pub(crate) async fn declare_topic(&mut self, topic: &Topic) -> sqlx::Result<bool> {
        let query = self.query(
            "INSERT INTO omnibox.topics AS old (name, partitions, replication, retention_ms, compacted)
             VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (name) DO UPDATE SET partitions = $2, replication = $3, retention_ms = $4, compacted = $5
             WHERE (old.partitions, old.replication, old.retention_ms, old.compacted) IS DISTINCT FROM ($2, $3, $4, $5)
             RETURNING 1",
        );
        let query = query.bind(&*topic.name).bind(topic.partitions).bind(topic.replication);
        Ok(query.bind(topic.retention_ms).bind(topic.compacted).count().await? > 0)
    }

    /// Returns whether it was declared.
    pub(crate) async fn forget_topic(&mut self, name: &str) -> sqlx::Result<bool> {
        Ok(self.query("DELETE FROM omnibox.topics WHERE name = $1 RETURNING 1").bind(name).count().await? > 0)
    }
}
