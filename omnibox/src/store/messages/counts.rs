//! How much each queue has before it. No statement reads more than [`EXACT_UP_TO`] rows.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use crate::{
    message::Lane,
    store::{MessageState, QueueId, StreamId, Tx, query::Query},
};

const EXACT_UP_TO: i64 = 100_000;
/// A greater number is estimated from this many stretches of its ids.
const SAMPLES: i64 = 50;

/// A number of rows: exact up to 100,000, and estimated from a sample above that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Count {
    /// The number.
    pub value: u64,
    /// Whether it is an estimate.
    pub estimated: bool,
}

impl Count {
    fn exact(value: i64) -> Self {
        Self { value: value.unsigned_abs(), estimated: false }
    }

    fn about(value: f64) -> Self {
        Self { value: value.max(EXACT_UP_TO as f64) as u64, estimated: true }
    }

    fn plus(self, other: Self) -> Self {
        Self { value: self.value + other.value, estimated: self.estimated || other.estimated }
    }
}

/// The number, behind `~` if it is an estimate.
impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.estimated { "~" } else { "" }, self.value)
    }
}

/// Rows that one index gives in the order of a number.
#[derive(Clone, Copy)]
enum Rows {
    /// From a position on.
    Log(i64),
    State(QueueId, &'static str),
    Lane(QueueId, Lane),
    Delayed,
}

impl Tx<'_> {
    /// Runs `outer` over up to `limit` numbers `n` of these rows, from `low` up or, if there is none, from the top down.
    fn over(&mut self, outer: &str, rows: Rows, low: Option<i64>, limit: i64) -> Query<'_> {
        let (way, from) = low.map_or(("DESC", 0), |low| ("", low));
        let messages = |column| {
            format!(
                "SELECT id AS n FROM omnibox.messages WHERE queue = $3 AND ({column}, id) >= ($4, $1) AND {column} <= $4
                 ORDER BY {column} {way}, id {way}"
            )
        };
        let inner = match rows {
            Rows::Log(_) => {
                format!("SELECT position AS n FROM omnibox.log WHERE position >= $1 ORDER BY position {way}")
            }
            Rows::Delayed => format!("SELECT id AS n FROM omnibox.delayed WHERE id >= $1 ORDER BY id {way}"),
            Rows::State(..) => messages("state"),
            Rows::Lane(..) => messages("lane"),
        };
        let query =
            self.query(&format!("SELECT {outer} FROM ({inner} LIMIT $2) AS numbers")).bind(from).bind(limit);
        match rows {
            Rows::Log(_) | Rows::Delayed => query,
            Rows::State(queue, state) => query.bind(queue.0).bind(state),
            Rows::Lane(queue, lane) => query.bind(queue.0).bind(lane.0),
        }
    }

    async fn count(&mut self, rows: Rows) -> sqlx::Result<Count> {
        let start = if let Rows::Log(position) = rows { position } else { 0 };
        let first =
            self.over("count(*) AS found, coalesce(min(n), 0) AS low", rows, Some(start), EXACT_UP_TO + 1);
        let (count, low): (i64, i64) = first.one(|row| Ok((row.get("found")?, row.get("low")?))).await?;
        if count <= EXACT_UP_TO {
            return Ok(Count::exact(count));
        }
        let high: i64 = self.over("n", rows, None, 1).value().await?;
        let (stride, most, mut total) = ((high - low) / SAMPLES + 1, EXACT_UP_TO / SAMPLES, 0.0);
        for from in (0..SAMPLES).map(|sample| low + sample * stride) {
            let sample = format!(
                "count(CASE WHEN n < $1 + {stride} THEN 1 END) AS within, coalesce(max(n), 0) AS last"
            );
            let (within, last): (i64, i64) = self
                .over(&sample, rows, Some(from), most)
                .one(|row| Ok((row.get("within")?, row.get("last")?)))
                .await?;
            total += if within < most {
                within as f64
            } else {
                most as f64 * stride as f64 / (last - from + 1) as f64
            };
        }
        Ok(Count::about(total))
    }

    pub(crate) async fn count_state(&mut self, queue: QueueId, state: MessageState) -> sqlx::Result<Count> {
        let mut total = Count::default();
        for column in state.columns() {
            total = total.plus(self.count(Rows::State(queue, column)).await?);
        }
        Ok(total)
    }

    pub(crate) async fn count_lane(&mut self, queue: QueueId, lane: Lane) -> sqlx::Result<Count> {
        self.count(Rows::Lane(queue, lane)).await
    }

    pub(crate) async fn count_delayed(&mut self) -> sqlx::Result<Count> {
        self.count(Rows::Delayed).await
    }

    /// Lanes are digests, so how far the first ones reach says how many there are.
    pub(crate) async fn count_holds(&mut self, queue: QueueId) -> sqlx::Result<Count> {
        let beyond =
            self.query("SELECT lane FROM omnibox.holds WHERE queue = $1 ORDER BY lane LIMIT 1 OFFSET $2");
        if let Some(lane) = beyond.bind(queue.0).bind(EXACT_UP_TO).optional_value::<Uuid>().await? {
            return Ok(Count::about(EXACT_UP_TO as f64 * u128::MAX as f64 / lane.as_u128() as f64));
        }
        let query = self.query("SELECT count(*) AS found FROM omnibox.holds WHERE queue = $1").bind(queue.0);
        query.one(|row| row.get("found").map(Count::exact)).await
    }

    /// When the message with the lowest id in this state was stored.
    pub(crate) async fn oldest_stored(
        &mut self,
        queue: QueueId,
        state: MessageState,
    ) -> sqlx::Result<Option<DateTime<Utc>>> {
        let mut times = Vec::new();
        for column in state.columns() {
            let query = self.over(
                "(SELECT stored_at FROM omnibox.messages WHERE id = n)",
                Rows::State(queue, column),
                Some(0),
                1,
            );
            times.extend(query.optional_value::<DateTime<Utc>>().await?);
        }
        Ok(times.into_iter().min())
    }

    /// The events that a relay has not passed, and when the first of them was published.
    pub(crate) async fn unsent(&mut self, relay: QueueId) -> sqlx::Result<(Count, Option<DateTime<Utc>>)> {
        let position = self.query("SELECT position FROM omnibox.relays WHERE queue = $1").bind(relay.0);
        let position: i64 = position.optional_value().await?.unwrap_or(0);
        let (in_gaps, first, width): (i64, Option<i64>, f64) = self
            .query(
                "SELECT count(*) AS found, min(position) AS first, (SELECT CAST(coalesce(sum(high - low + 1), 0) AS double precision)
                                                  FROM omnibox.gaps WHERE queue = $1) AS width
                 FROM (SELECT position FROM (SELECT low, high FROM omnibox.gaps WHERE queue = $1 ORDER BY low LIMIT $2) AS gap
                       CROSS JOIN omnibox.log WHERE position BETWEEN low AND high LIMIT $2) AS in_gaps",
            )
            .bind(relay.0)
            .bind(EXACT_UP_TO)
            .one(|row| Ok((row.get("found")?, row.get("first")?, row.get("width")?)))
            .await?;
        let in_gaps = if in_gaps < EXACT_UP_TO { Count::exact(in_gaps) } else { Count::about(width) };
        let deferred =
            self.query("SELECT coalesce(sum(events - done), 0) FROM omnibox.deferred WHERE queue = $1");
        let in_gaps = in_gaps.plus(Count::exact(deferred.bind(relay.0).value().await?));
        let first = first.into_iter().chain(self.first_deferred(relay, None).await?).min();
        let oldest =
            self.query("SELECT created_at FROM omnibox.log WHERE position >= $1 ORDER BY position LIMIT 1");
        let oldest = oldest.bind(first.unwrap_or(position + 1)).optional_value().await?;
        Ok((self.count(Rows::Log(position + 1)).await?.plus(in_gaps), oldest))
    }

    /// The process whose lease on a relay stands.
    pub(crate) async fn leader(&mut self, relay: QueueId) -> sqlx::Result<Option<String>> {
        self.query(
            "SELECT coalesce((SELECT name FROM omnibox.replicas WHERE id = holder AND queue = $1), 'unknown')
             FROM omnibox.relays WHERE queue = $1 AND holder IS NOT NULL AND lease_until > {now}",
        )
        .bind(relay.0)
        .optional_value()
        .await
    }

    /// Of a held lane: when its head is next tried, whether a worker has it, and the route that it needs.
    pub(crate) async fn hold(
        &mut self,
        queue: QueueId,
        lane: Lane,
    ) -> sqlx::Result<Option<(Option<DateTime<Utc>>, bool, String)>> {
        self.query("SELECT due_at, claim IS NOT NULL AND due_at > {now} AS is_claimed, needs FROM omnibox.holds WHERE queue = $1 AND lane = $2")
            .bind(queue.0)
            .bind(lane.0)
            .optional(|row| Ok((row.get("due_at")?, row.get::<Option<bool>>("is_claimed")? == Some(true), row.get("needs")?)))
            .await
    }

    /// The ids of a lane's first messages.
    pub(crate) async fn lane_front(
        &mut self,
        queue: QueueId,
        lane: Lane,
        limit: i64,
    ) -> sqlx::Result<Vec<i64>> {
        self.over("n", Rows::Lane(queue, lane), Some(0), limit).values().await
    }

    pub(crate) async fn is_in_lane(&mut self, queue: QueueId, lane: Lane, mark: Uuid) -> sqlx::Result<bool> {
        // From the tail, where a recent message is.
        let query = self.query(
            "SELECT 1 FROM omnibox.messages WHERE queue = $1 AND lane BETWEEN $2 AND $2 AND mark = $3
             ORDER BY lane DESC, id DESC LIMIT 1",
        );
        Ok(query.bind(queue.0).bind(lane.0).bind(mark).count().await? > 0)
    }

    pub(crate) async fn is_marked(&mut self, stream: StreamId, mark: Uuid) -> sqlx::Result<bool> {
        let query = self.query("SELECT 1 FROM omnibox.marks WHERE stream = $1 AND id = $2");
        Ok(query.bind(stream.0).bind(mark).count().await? > 0)
    }

    pub(crate) async fn now(&mut self) -> sqlx::Result<DateTime<Utc>> {
        self.query("SELECT {now}").value().await
    }
}
