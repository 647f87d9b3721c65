//! Which relays and groups exist, and what the groups have handlers for.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use super::{Store, Tx, query::Row};
use crate::{Result, message::Registration};

/// A relay or a consumer group, and its *generation*, which ends when it is rewound or PostgreSQL restarts or fails over.
/// The tables may then have gone back in time, so nothing that was read before may be marked or saved after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueueId(pub(super) i32, pub(super) i64);

impl QueueId {
    /// Whether they are the same queue, in whatever generation.
    pub(crate) fn is(self, other: Self) -> bool {
        self.0 == other.0
    }
}

/// A row of `queues`.
#[derive(Clone, Debug)]
pub(crate) struct QueueRow {
    pub id: QueueId,
    pub queue: Queue,
    pub paused_at: Option<DateTime<Utc>>,
    pub rewinding_to: Option<i64>,
    pub reads_log: bool,
    /// Of the process that has asked.
    pub stamp: Option<i64>,
}

/// A topic as one group consumes it, and the stream of the group's [imported](super::import) marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StreamId(pub(super) i32, pub(super) Option<i32>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Relay,
    Group,
}

impl Role {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Relay => "relay",
            Self::Group => "group",
        }
    }
}

/// A relay or a consumer group, by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "role", content = "name", rename_all = "lowercase")]
pub enum Queue {
    /// A relay, which stores what it could not send.
    Relay(String),
    /// A consumer group, which stores what it could not handle.
    Group(String),
}

impl Queue {
    /// The relay of this name.
    pub fn relay(name: impl Into<String>) -> Self {
        Self::Relay(name.into())
    }

    /// The group of this name.
    pub fn group(name: impl Into<String>) -> Self {
        Self::Group(name.into())
    }

    pub(crate) fn of(role: &str, name: String) -> Self {
        if role == Role::Relay.as_str() { Self::Relay(name) } else { Self::Group(name) }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        let (Self::Relay(name) | Self::Group(name)) = self;
        name
    }

    /// `relay` or `group`.
    pub fn role(&self) -> &'static str {
        match self {
            Self::Relay(_) => Role::Relay,
            Self::Group(_) => Role::Group,
        }
        .as_str()
    }
}

/// As in `group "billing"`.
impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.role(), self.name())
    }
}

impl Registration {
    fn columns(&self) -> (&'static str, &str) {
        match self {
            Self::Type(event_type) => ("type", event_type),
            Self::AnyType => ("any type", ""),
            Self::Tombstones => ("tombstones", ""),
        }
    }
}

fn read_id(row: &Row) -> sqlx::Result<QueueId> {
    Ok(QueueId(row.get("id")?, row.get("generation")?))
}

fn select_queues(process: Uuid) -> String {
    format!(
        "SELECT id, {{generation}} AS generation, role, name, paused_at, rewinding_to, reads_log,
            (SELECT stamp FROM omnibox.replicas AS own WHERE own.id = {{uuid {}}} AND own.queue = queues.id) AS stamp
         FROM omnibox.queues AS queues ORDER BY role DESC, name",
        process.simple()
    )
}

fn read_queue(row: &Row) -> sqlx::Result<QueueRow> {
    Ok(QueueRow {
        id: read_id(row)?,
        queue: Queue::of(row.get("role")?, row.get("name")?),
        paused_at: row.get("paused_at")?,
        rewinding_to: row.get("rewinding_to")?,
        reads_log: row.get("reads_log")?,
        stamp: row.get("stamp")?,
    })
}

impl Store {
    /// Like [`Tx::queues_for`].
    pub(crate) async fn glance_at_queues(&self, process: Uuid) -> Result<Vec<QueueRow>> {
        Ok(self.glance(&select_queues(process), read_queue).await?)
    }
}

impl Tx<'_> {
    /// A new relay starts at the oldest event that the log still has.
    pub(crate) async fn register_relay(&mut self, name: &str) -> sqlx::Result<QueueId> {
        let queue = self.register(Role::Relay, name).await?;
        let insert = self.query("INSERT INTO omnibox.relays (queue) VALUES ($1) ON CONFLICT DO NOTHING");
        insert.bind(queue.0).run().await.map(|()| queue)
    }

    /// The latest action that has retired a queue of this name; 0 if there is none.
    pub(crate) async fn retirement(&mut self, role: Role, name: &str) -> sqlx::Result<i64> {
        let subject = self.store.storable(&Queue::of(role.as_str(), name.into()).to_string());
        let query = self.query(
            "SELECT coalesce(max(id), 0) FROM omnibox.actions WHERE action = 'retire' AND subject = $1",
        );
        query.bind(subject).value().await
    }

    pub(crate) async fn register(&mut self, role: Role, name: &str) -> sqlx::Result<QueueId> {
        // The pruner's lock: a pruner that has not seen a new relay must not delete while that one reads.
        self.lock_schema().await?;
        if let Some(queue) = self.find_queue(role, name).await? {
            return Ok(queue);
        }
        let retirement = self.retirement(role, name).await?;
        let insert = self.query(
            "INSERT INTO omnibox.queues (role, name, retirement) VALUES ($1, $2, $3) RETURNING id, {generation} AS generation",
        );
        insert.bind(role.as_str()).bind(name).bind(retirement).one(read_id).await
    }

    pub(crate) async fn find_queue(&mut self, role: Role, name: &str) -> sqlx::Result<Option<QueueId>> {
        let query = self
            .query("SELECT id, {generation} AS generation FROM omnibox.queues WHERE role = $1 AND name = $2");
        query.bind(role.as_str()).bind(name).optional(read_id).await
    }

    pub(crate) async fn set_reads_log(&mut self, group: QueueId, reads_log: bool) -> sqlx::Result<()> {
        let query = self.query("UPDATE omnibox.queues SET reads_log = $2 WHERE id = $1 AND reads_log <> $2");
        query.bind(group.0).bind(reads_log).run().await
    }

    /// Relays first, each kind by name.
    pub(crate) async fn queues(&mut self) -> sqlx::Result<Vec<QueueRow>> {
        self.queues_for(Uuid::nil()).await
    }

    /// With the stamps of this process.
    pub(crate) async fn queues_for(&mut self, process: Uuid) -> sqlx::Result<Vec<QueueRow>> {
        self.query(&select_queues(process)).all(read_queue).await
    }

    /// What any binary of the group has had a handler for, by topic.
    pub(crate) async fn routes(&mut self, queue: QueueId) -> sqlx::Result<Vec<(String, Registration)>> {
        self.query(
            "SELECT topic, kind, event_type FROM omnibox.routes JOIN omnibox.streams ON id = stream WHERE queue = $1",
        )
        .bind(queue.0)
        .all(|row| {
            let route = match row.get("kind")? {
                "type" => Registration::Type(row.get("event_type")?),
                "any type" => Registration::AnyType,
                _ => Registration::Tombstones,
            };
            Ok((row.get("topic")?, route))
        })
        .await
    }

    pub(crate) async fn streams(&mut self, queue: QueueId) -> sqlx::Result<Vec<(String, StreamId)>> {
        let query = self.query(
            "SELECT topic, id, (SELECT id FROM omnibox.streams AS imported WHERE queue = $1 AND topic = ''
                                AND EXISTS (SELECT 1 FROM omnibox.marks WHERE stream IN (imported.id, -imported.id))) AS imported
             FROM omnibox.streams WHERE queue = $1 AND topic <> ''",
        );
        query
            .bind(queue.0)
            .all(|row| Ok((row.get("topic")?, StreamId(row.get("id")?, row.get("imported")?))))
            .await
    }

    /// Adds to what the group has handlers for.
    pub(crate) async fn add_routes(
        &mut self,
        queue: QueueId,
        routes: &[(String, Registration)],
    ) -> sqlx::Result<()> {
        self.query(
            "INSERT INTO omnibox.streams (queue, topic, upgraded_at) SELECT DISTINCT $1, topic, CAST(NULL AS bigint) FROM {rows topic=$2}
             WHERE topic NOT IN (SELECT topic FROM omnibox.streams WHERE queue = $1)",
        )
        .bind(queue.0)
        .column(routes.iter().map(|(topic, _)| topic.as_str()))
        .run()
        .await?;
        self.query(
            "INSERT INTO omnibox.routes (stream, kind, event_type)
             SELECT id, kind, event_type FROM {rows topic=$2 kind=$3 event_type=$4}
             JOIN omnibox.streams USING (topic) WHERE queue = $1 ON CONFLICT DO NOTHING",
        )
        .bind(queue.0)
        .column(routes.iter().map(|(topic, _)| topic.as_str()))
        .column(routes.iter().map(|(_, route)| route.columns().0))
        .column(routes.iter().map(|(_, route)| route.columns().1))
        .run()
        .await
    }

    /// Forgets all of the group's routes, and has the messages that waited for one looked at again.
    pub(crate) async fn clear_routes(&mut self, queue: QueueId) -> sqlx::Result<()> {
        self.query(
            "DELETE FROM omnibox.routes WHERE stream IN (SELECT id FROM omnibox.streams WHERE queue = $1)",
        )
        .bind(queue.0)
        .run()
        .await?;
        self.query("UPDATE omnibox.holds SET needs = '' WHERE queue = $1 AND needs <> ''")
            .bind(queue.0)
            .run()
            .await
    }
}
