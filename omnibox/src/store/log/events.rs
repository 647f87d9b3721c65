//! Finding events in the log, which has no index but their position.

use std::{fmt, ops::RangeInclusive};

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::read::{read_events, select_events};
use crate::{
    message::{Envelope, Lane, Record},
    store::{QueueId, Tx, as_limit, count_or_delete, query::Query},
};

/// Which of the log's events an operation is about: those that meet every condition.
///
/// ```
/// let orders = omnibox::admin::Events::all().topic("orders").positions(1200..=1800);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Events {
    pub(crate) positions: RangeInclusive<i64>,
    topic: Option<String>,
    key: Option<String>,
    event_type: Option<String>,
    id: Option<Uuid>,
    since: Option<DateTime<Utc>>,
    pub(crate) until: Option<DateTime<Utc>>,
}

impl Events {
    /// Every event that the log still has.
    pub fn all() -> Self {
        Self {
            positions: 0..=i64::MAX,
            topic: None,
            key: None,
            event_type: None,
            id: None,
            since: None,
            until: None,
        }
    }

    /// Those at these positions.
    pub fn positions(self, positions: RangeInclusive<i64>) -> Self {
        Self { positions, ..self }
    }

    /// Those of this topic, as the code names it.
    pub fn topic(self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    /// Those of this topic and key.
    pub fn key(self, topic: impl Into<String>, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self.topic(topic) }
    }

    /// Those of this type.
    pub fn event_type(self, event_type: impl Into<String>) -> Self {
        Self { event_type: Some(event_type.into()), ..self }
    }

    /// The one with this id.
    pub fn id(self, id: Uuid) -> Self {
        Self { id: Some(id), ..self }
    }

    /// Those published at this time or later.
    pub fn since(self, time: DateTime<Utc>) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Those published before this time.
    pub fn until(self, time: DateTime<Utc>) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Whether an event that was read by other means is one of them.
    pub(crate) fn has(&self, event: &LoggedEvent) -> bool {
        let is = |wanted: &Option<String>, found: Option<&[u8]>| {
            wanted.as_ref().is_none_or(|wanted| Some(wanted.as_bytes()) == found)
        };
        is(&self.topic, Some(event.record.topic().as_bytes()))
            && is(&self.key, event.record.key())
            && is(&self.event_type, event.record.event_type().map(str::as_bytes))
            && self.id.is_none_or(|id| id == event.id)
            && self.positions.contains(&event.position)
            && self.since.is_none_or(|since| event.published_at >= since)
            && self.until.is_none_or(|until| event.published_at < until)
    }

    /// Whether each later event of a key is among them, once one is.
    pub(crate) fn is_open_ended(&self) -> bool {
        self.event_type.is_none()
            && self.id.is_none()
            && self.until.is_none()
            && *self.positions.end() == i64::MAX
    }

    /// Binds what [`wanted!`] names.
    fn bind<'c>(&self, query: Query<'c>, range: &RangeInclusive<i64>) -> Query<'c> {
        let query = query
            .bind(*range.start())
            .bind(*range.end())
            .bind(self.topic.as_deref())
            .bind(self.key.as_deref());
        query.bind(self.event_type.as_deref()).bind(self.id).bind(self.since).bind(self.until)
    }
}

/// Its conditions in words, with the key as a digest.
impl fmt::Display for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lane =
            self.topic.as_ref().zip(self.key.as_ref()).map(|(topic, key)| Lane::keyed(topic, key.as_bytes()));
        let conditions = [
            (*self.positions.start() > 0).then(|| format!("from position {}", self.positions.start())),
            (*self.positions.end() < i64::MAX).then(|| format!("to position {}", self.positions.end())),
            self.topic.as_ref().map(|topic| format!("topic {topic:?}")),
            lane.map(|lane| format!("key with digest {}", lane.0.simple())),
            self.event_type.as_ref().map(|name| format!("type {name:?}")),
            self.id.map(|id| format!("id {id}")),
            self.since.map(|time| format!("since {time:?}")),
            self.until.map(|time| format!("until {time:?}")),
        ];
        crate::store::text::conditions(f, "all events", conditions)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Events({self})")
    }
}

/// An event in the log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoggedEvent {
    /// Its place in the log.
    pub position: i64,
    /// Its id.
    pub id: Uuid,
    /// When it entered the log.
    pub published_at: DateTime<Utc>,
    /// The record that it leaves as, in the default format.
    pub record: Record,
}

impl LoggedEvent {
    pub(crate) fn new(position: i64, event: &Envelope<'_>) -> Self {
        Self { position, id: event.id, published_at: event.published_at, record: event.to_record() }
    }
}

macro_rules! wanted {
    () => {
        "($3 IS NULL OR topic = $3) AND ($4 IS NULL OR key = $4) AND ($5 IS NULL OR event_type = $5)
         AND ($6 IS NULL OR event_id = $6) AND ($7 IS NULL OR created_at >= $7) AND ($8 IS NULL OR created_at < $8)"
    };
}

/// Positions searched in one transaction.
const STEP: i64 = 50_000;

/// An event in the log, without its contents.
pub(crate) struct Outline<'a> {
    pub position: i64,
    pub id: Uuid,
    pub published_at: DateTime<Utc>,
    pub topic: &'a str,
    pub key: Option<&'a str>,
    pub is_wanted: bool,
}

impl Tx<'_> {
    /// Ranges that cover the events among these positions, lowest first.
    pub(crate) async fn log_steps(
        &mut self,
        mut rest: RangeInclusive<i64>,
    ) -> sqlx::Result<Vec<RangeInclusive<i64>>> {
        let (mut steps, top) = (Vec::new(), self.log_extent(&rest).await?.map_or(0, |(_, top)| top));
        // A sequence may have jumped, so each step begins at an event.
        while let Some((low, _)) = self.log_extent(&rest).await? {
            let high = top.min(low.saturating_add(STEP - 1));
            steps.push(low..=high);
            rest = high + 1..=top;
        }
        Ok(steps)
    }

    /// The lowest and highest position that are in the log and in this range.
    pub(crate) async fn log_extent(
        &mut self,
        within: &RangeInclusive<i64>,
    ) -> sqlx::Result<Option<(i64, i64)>> {
        self.query(
            "SELECT (SELECT min(position) FROM omnibox.log WHERE position BETWEEN $1 AND $2) AS low,
                    (SELECT max(position) FROM omnibox.log WHERE position BETWEEN $1 AND $2) AS high",
        )
        .bind(*within.start())
        .bind(*within.end())
        .one(|row| Ok(row.get::<Option<_>>("low")?.zip(row.get("high")?)))
        .await
    }

    /// Up to `limit` of those in this range, newest first.
    pub(crate) async fn events(
        &mut self,
        wanted: &Events,
        range: &RangeInclusive<i64>,
        limit: usize,
    ) -> sqlx::Result<Vec<LoggedEvent>> {
        let sql = concat!(
            select_events!("FROM omnibox.log WHERE position BETWEEN $1 AND $2 AND "),
            wanted!(),
            " ORDER BY position DESC LIMIT $9"
        );
        let mut found = Vec::new();
        let query = wanted.bind(self.query(sql), range).bind(as_limit(limit));
        read_events(query, |position, event| {
            found.push(LoggedEvent::new(position, &event));
            true
        })
        .await?;
        Ok(found)
    }

    /// Hands over every event in this range, in order, but those of other topics than a wanted one.
    pub(crate) async fn outline(
        &mut self,
        wanted: &Events,
        range: &RangeInclusive<i64>,
        mut take: impl FnMut(Outline<'_>),
    ) -> sqlx::Result<()> {
        let sql = concat!(
            "SELECT position, created_at, topic, key, ",
            wanted!(),
            " AS is_wanted, event_id FROM omnibox.log WHERE position BETWEEN $1 AND $2 AND ($3 IS NULL OR topic = $3) ORDER BY position"
        );
        let each = |row: crate::store::query::Row| {
            let position = row.get("position")?;
            let is_wanted =
                row.get::<Option<bool>>("is_wanted")? == Some(true) && wanted.positions.contains(&position);
            take(Outline {
                position,
                id: row.get("event_id")?,
                published_at: row.get("created_at")?,
                topic: row.get("topic")?,
                key: row.get("key")?,
                is_wanted,
            });
            Ok(true)
        };
        wanted.bind(self.query(sql), range).each(each).await
    }

    /// Whether the relay has sent, stored or filtered out the event at this position.
    pub(crate) async fn has_passed(&mut self, relay: QueueId, position: i64) -> sqlx::Result<bool> {
        let query = self.query(
            "SELECT 1 FROM omnibox.relays WHERE queue = $1 AND position >= $2 AND $2 > coalesce(
                (SELECT high FROM omnibox.gaps WHERE queue = $1 AND low <= $2 ORDER BY low DESC LIMIT 1), 0)",
        );
        Ok(query.bind(relay.0).bind(position).count().await? > 0
            && !self.is_deferred(relay, position).await?)
    }

    /// The tenants of those in this range that have a payload.
    pub(crate) async fn tenants_of(
        &mut self,
        wanted: &Events,
        range: &RangeInclusive<i64>,
    ) -> sqlx::Result<Vec<String>> {
        let sql = concat!(
            "SELECT DISTINCT headers ->> 'tenant_id' FROM omnibox.log WHERE position BETWEEN $1 AND $2
             AND payload IS NOT NULL AND headers ->> 'tenant_id' IS NOT NULL AND ",
            wanted!()
        );
        wanted.bind(self.query(sql), range).values().await
    }

    /// Likewise for a key's delayed events.
    pub(crate) async fn delayed_tenants(&mut self, topic: &str, key: &str) -> sqlx::Result<Vec<String>> {
        let query = self.query(
            "SELECT DISTINCT headers ->> 'tenant_id' FROM omnibox.delayed WHERE topic = $1 AND key = $2
             AND payload IS NOT NULL AND headers ->> 'tenant_id' IS NOT NULL",
        );
        query.bind(topic).bind(key).values().await
    }

    /// Counts those in this range that have a payload, of one tenant or of all, and deletes them if `really`.
    pub(crate) async fn erase_events(
        &mut self,
        wanted: &Events,
        range: &RangeInclusive<i64>,
        tenant: Option<&str>,
        really: bool,
    ) -> sqlx::Result<usize> {
        let these = concat!(
            "FROM omnibox.log WHERE position BETWEEN $1 AND $2 AND payload IS NOT NULL AND ",
            wanted!(),
            " AND ($9 IS NULL OR headers ->> 'tenant_id' = $9)"
        );
        wanted.bind(self.query(&count_or_delete(these, really)), range).bind(tenant).count().await
    }

    /// Likewise for a key's delayed events.
    pub(crate) async fn erase_delayed(
        &mut self,
        topic: &str,
        key: &str,
        tenant: Option<&str>,
        really: bool,
    ) -> sqlx::Result<usize> {
        let these = "FROM omnibox.delayed WHERE topic = $1 AND key = $2 AND payload IS NOT NULL
                     AND ($3 IS NULL OR headers ->> 'tenant_id' = $3)";
        self.query(&count_or_delete(these, really)).bind(topic).bind(key).bind(tenant).count().await
    }

    /// How many of a key's events are delayed, and when the first is due.
    pub(crate) async fn delayed_of(
        &mut self,
        topic: &str,
        key: &str,
    ) -> sqlx::Result<(i64, Option<DateTime<Utc>>)> {
        let query =
            self.query("SELECT count(*) AS events, min(due_at) AS first_due_at FROM omnibox.delayed WHERE topic = $1 AND key = $2");
        query.bind(topic).bind(key).one(|row| Ok((row.get("events")?, row.get("first_due_at")?))).await
    }
}
