//! Events that a relay's cursor has passed, and that it has yet to send. Only their positions are kept.

use std::sync::Arc;

use uuid::Uuid;

use crate::{
    Result,
    message::Envelope,
    store::{QueueId, Slowdown, Store, Tx, query::Row, transact},
};

/// The most positions in one row.
const ROW_EVENTS: usize = 2000;
/// The most rows that one read looks at.
const READ_ROWS: i64 = 200;

/// Why events are deferred. An event passes the stages in this order, and waits in each that has a queue for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Stage {
    /// They are being sent again, or have a key that is.
    Replay,
    Topic,
    /// `None` is for events without a key.
    Partition(Option<i32>),
}

impl Stage {
    fn column(self) -> i32 {
        match self {
            Self::Replay => -3,
            Self::Topic => -2,
            Self::Partition(partition) => partition.unwrap_or(-1),
        }
    }

    fn from_column(column: i32) -> Self {
        match column {
            ..=-3 => Self::Replay,
            -2 => Self::Topic,
            _ => Self::Partition((column >= 0).then_some(column)),
        }
    }
}

/// One queue of deferred events.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Scope {
    pub topic: Arc<str>,
    pub stage: Stage,
}

/// How far a scope has come: past all rows below this one, and so many of its events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub row: i64,
    pub done: usize,
}

/// Positions in the order in which they are to be sent, packed into rows.
#[derive(Clone, Default)]
pub(crate) struct Positions(Vec<Packed>);

#[derive(Clone)]
struct Packed {
    /// Each less the one before it, with commas between them.
    steps: String,
    last: i64,
    low: i64,
    high: i64,
    events: usize,
}

impl Extend<i64> for Positions {
    fn extend<I: IntoIterator<Item = i64>>(&mut self, positions: I) {
        use std::fmt::Write as _;
        for position in positions {
            let row = match self.0.last_mut().filter(|row| row.events < ROW_EVENTS) {
                Some(row) => row,
                None => self.0.push_mut(Packed {
                    steps: String::new(),
                    last: 0,
                    low: position,
                    high: position,
                    events: 0,
                }),
            };
            let _a_string_takes_it =
                write!(row.steps, "{}{}", if row.events > 0 { "," } else { "" }, position - row.last);
            (row.last, row.low, row.high) = (position, row.low.min(position), row.high.max(position));
            row.events += 1;
        }
    }
}

/// A row of `deferred`.
pub(super) struct Deferred {
    pub scope: Scope,
    pub id: i64,
    pub positions: Vec<i64>,
    pub done: usize,
}

impl Deferred {
    pub(super) fn read(row: &Row) -> sqlx::Result<Self> {
        let mut last = 0;
        let add = |step: i64| {
            last += step;
            last
        };
        Ok(Self {
            scope: read_scope(row)?,
            id: row.get("id")?,
            positions: row.json::<Vec<i64>>("positions")?.into_iter().map(add).collect(),
            done: row.get::<i32>("done")? as usize,
        })
    }
}

fn read_scope(row: &Row) -> sqlx::Result<Scope> {
    Ok(Scope { topic: row.get::<&str>("topic")?.into(), stage: Stage::from_column(row.get("stage")?) })
}

/// What a read of deferred events has covered.
pub(crate) struct CaughtUp {
    pub place: Place,
    /// Those that the log no longer has included.
    pub events: usize,
    pub has_more: bool,
}

impl Store {
    /// Hands over up to `limit` of a scope's events from this place on, in order, while `take` asks for more.
    pub(crate) async fn read_deferred(
        &self,
        relay: QueueId,
        (scope, from): (&Scope, Place),
        limit: usize,
        mut take: impl FnMut(i64, Envelope<'_>) -> bool,
    ) -> Result<CaughtUp> {
        transact!(self, Read, |tx| {
            let (mut wanted, mut rows) = (Vec::<(i64, Place)>::new(), 0);
            let query = tx.query(
                "SELECT * FROM (SELECT *, sum(events - done) OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
                 FROM omnibox.deferred WHERE queue = $1 AND topic = $2 AND stage = $3 AND id >= $4 ORDER BY id LIMIT $5) AS first
                 WHERE coalesce(before, 0) <= $6 ORDER BY id",
            );
            let query = query.bind(relay.0).bind(&*scope.topic).bind(scope.stage.column()).bind(from.row);
            for row in query.bind(READ_ROWS).bind((limit + ROW_EVENTS) as i64).all(Deferred::read).await? {
                let (skipped, size) =
                    (row.done.max(if row.id == from.row { from.done } else { 0 }), row.positions.len());
                let after = |done| {
                    if done == size {
                        Place { row: row.id + 1, done: 0 }
                    } else {
                        Place { row: row.id, done }
                    }
                };
                wanted.extend(
                    (1..).zip(row.positions).skip(skipped).map(|(done, position)| (position, after(done))),
                );
                rows += 1;
            }
            // A read goes one way through the log, so that each position has one place in it.
            let rising = wanted.chunk_by(|one, next| one.0 < next.0).next().unwrap_or_default();
            let (rising, mut stopped_at) = (&rising[..limit.min(rising.len())], None);
            let ranges =
                rising.chunk_by(|one, next| one.0 + 1 == next.0).map(|run| run[0].0..=run[run.len() - 1].0);
            let take = |position, event: Envelope<'_>| {
                take(position, event) || stopped_at.replace(position).is_some()
            };
            tx.read_gaps(&Vec::from_iter(ranges), limit, take).await?;
            let events =
                rising.partition_point(|(position, _)| stopped_at.is_none_or(|last| *position <= last));
            let place = rising[..events].last().map_or(from, |(_, place)| *place);
            CaughtUp { place, events, has_more: events < wanted.len() || rows == READ_ROWS }
        })
    }
}

impl Tx<'_> {
    /// The scopes that have events. Unless it `has_partitions`, the relay has had another transport.
    pub(crate) async fn deferred_scopes(
        &mut self,
        relay: QueueId,
        has_partitions: bool,
    ) -> sqlx::Result<Vec<Scope>> {
        if !has_partitions {
            // A key's events in the topic's queue are newer than those in its partition's.
            let next_row = self.next_deferred_row(relay).await?;
            let merge = self.query(
                "UPDATE omnibox.deferred SET id = CASE WHEN stage = -2 THEN id + $2 ELSE id END, stage = -2
                 WHERE queue = $1 AND stage >= -2 AND EXISTS (SELECT 1 FROM omnibox.deferred WHERE queue = $1 AND stage > -2)",
            );
            merge.bind(relay.0).bind(next_row).run().await?;
        }
        let query = self.query("SELECT DISTINCT topic, stage FROM omnibox.deferred WHERE queue = $1");
        query.bind(relay.0).all(read_scope).await
    }

    /// An id above that of each of the relay's rows.
    pub(crate) async fn next_deferred_row(&mut self, relay: QueueId) -> sqlx::Result<i64> {
        self.query("SELECT coalesce(max(id), 0) + 1 FROM omnibox.deferred WHERE queue = $1")
            .bind(relay.0)
            .value()
            .await
    }

    /// Adds rows, from this id on. The relay's row must be locked.
    pub(crate) async fn defer(
        &mut self,
        relay: QueueId,
        (scope, next_row): (&Scope, &mut i64),
        Positions(rows): &Positions,
        replay: Option<Uuid>,
    ) -> sqlx::Result<()> {
        let ids = *next_row..*next_row + rows.len() as i64;
        *next_row = ids.end;
        self.query(
            "INSERT INTO omnibox.deferred (queue, topic, stage, replay, id, positions, low, high, events)
             SELECT $1, $2, $3, $4, given.* FROM {rows a=$5 b=$6 c=$7 d=$8 e=$9}",
        )
        .bind(relay.0)
        .bind(&*scope.topic)
        .bind(scope.stage.column())
        .bind(replay)
        .column(ids)
        .column(rows.iter().map(|row| format!("[{}]", row.steps)))
        .column(rows.iter().map(|row| row.low))
        .column(rows.iter().map(|row| row.high))
        .column(rows.iter().map(|row| row.events as i32))
        .run()
        .await
    }

    /// Says that a scope's events before this place have been sent.
    pub(crate) async fn catch_up(&mut self, relay: QueueId, scope: &Scope, place: Place) -> sqlx::Result<()> {
        for change in [
            "DELETE FROM omnibox.deferred WHERE queue = $1 AND topic = $2 AND stage = $3 AND id < $4 AND $5 >= 0",
            "UPDATE omnibox.deferred SET done = $5 WHERE queue = $1 AND topic = $2 AND stage = $3 AND id = $4 AND done < $5",
        ] {
            let query = self.query(change).bind(relay.0).bind(&*scope.topic).bind(scope.stage.column());
            query.bind(place.row).bind(place.done as i32).run().await?;
        }
        Ok(())
    }

    /// The lowest deferred position, of one topic or of any.
    pub(crate) async fn first_deferred(
        &mut self,
        relay: QueueId,
        topic: Option<&str>,
    ) -> sqlx::Result<Option<i64>> {
        let query = self
            .query("SELECT min(low) FROM omnibox.deferred WHERE queue = $1 AND ($2 IS NULL OR topic = $2)");
        query.bind(relay.0).bind(topic).value().await
    }

    /// For a transaction that has them all sent another way.
    pub(crate) async fn forget_deferred(&mut self, relay: QueueId, topic: Option<&str>) -> sqlx::Result<()> {
        let query =
            self.query("DELETE FROM omnibox.deferred WHERE queue = $1 AND ($2 IS NULL OR topic = $2)");
        query.bind(relay.0).bind(topic).run().await
    }

    /// Whether this event waits, other than as a copy that an operator has asked for.
    pub(super) async fn is_deferred(&mut self, relay: QueueId, position: i64) -> sqlx::Result<bool> {
        let query = self.query(
            "SELECT * FROM omnibox.deferred WHERE queue = $1 AND $2 BETWEEN low AND high AND replay IS NULL",
        );
        let rows = query.bind(relay.0).bind(position).all(Deferred::read).await?;
        Ok(rows.iter().any(|row| row.positions.iter().skip(row.done).any(|each| *each == position)))
    }

    /// One for each scope.
    pub(crate) async fn deferrals(&mut self, relay: QueueId) -> sqlx::Result<Vec<Slowdown>> {
        let query = self.query(
            "SELECT topic, stage, sum(events - done) AS events FROM omnibox.deferred WHERE queue = $1
             GROUP BY topic, stage ORDER BY topic, stage",
        );
        let read = |row: &Row| {
            let (Scope { topic, stage }, events) =
                (read_scope(row)?, row.get::<i64>("events")?.unsigned_abs());
            let topic = topic.to_string();
            Ok(match stage {
                Stage::Replay => Slowdown::Replay { topic, events },
                Stage::Topic => Slowdown::Topic { topic, partition: None, events },
                Stage::Partition(partition) => Slowdown::Topic { topic, partition, events },
            })
        };
        query.bind(relay.0).all(read).await
    }
}
