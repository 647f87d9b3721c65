//! Reading the log.

use std::ops::RangeInclusive;

use uuid::Uuid;

use crate::{
    Error, Result,
    message::Envelope,
    store::{
        Store, Tx,
        query::{Query, Row},
        transact,
    },
};

/// Which transactions a read could not see the work of.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    /// When the server started, which tells it from one that has taken its place.
    pub server: i64,
    /// Those from this id on.
    pub xmax: i64,
    /// And these below it, in ascending order.
    pub running: Vec<i64>,
}

/// The state of the log in a reading transaction's snapshot.
pub(crate) struct LogHead {
    /// `None` in SQLite, where writers take turns and a missing position can never appear.
    pub snapshot: Option<Snapshot>,
    pub newest: i64,
    /// The id of the event at the position that was asked about.
    pub anchor: Option<Uuid>,
}

macro_rules! select_events {
    ($($rest:literal)*) => {
        concat!(
            "SELECT position, event_id, topic, event_type, version, key, payload, headers, occurred_at, created_at ",
            $($rest),*
        )
    };
}

pub(super) use select_events;

impl Tx<'_> {
    pub(crate) async fn log_head(&mut self, anchor: i64) -> Result<LogHead> {
        let store = self.store;
        self.query(&store.select_head("$1")).bind(anchor).one(|row| store.read_head(row)).await?
    }

    pub(crate) async fn positions_from(&mut self, low: i64) -> sqlx::Result<Vec<i64>> {
        let query = self.query("SELECT position FROM omnibox.log WHERE position >= $1 ORDER BY position");
        query.bind(low).values().await
    }

    /// Hands over up to `limit` events inside `gaps`, in order, while `take` asks for more.
    pub(crate) async fn read_gaps(
        &mut self,
        gaps: &[RangeInclusive<i64>],
        limit: usize,
        mut take: impl FnMut(i64, Envelope<'_>) -> bool,
    ) -> sqlx::Result<()> {
        let query = self.query(if self.store.is_postgres() {
            select_events!(
                // The numbers let the sort stop at the limit, where it would else take that many rows of every gap.
                "FROM unnest($1, $2) WITH ORDINALITY AS gap (low, high, n), LATERAL (
                    SELECT * FROM omnibox.log WHERE position BETWEEN low AND high ORDER BY position LIMIT $3
                 ) AS log ORDER BY n, position LIMIT $3"
            )
        } else {
            // Runs once for each gap. SQLite has only those that a replay has made.
            select_events!("FROM omnibox.log WHERE position BETWEEN $1 AND $2 ORDER BY position LIMIT $3")
        });
        let mut room = limit;
        let take = |position, event: Envelope<'_>| {
            room -= 1;
            take(position, event) && room > 0
        };
        let query =
            query.column(gaps.iter().map(|gap| *gap.start())).column(gaps.iter().map(|gap| *gap.end()));
        read_events(query.bind(limit as i64), take).await
    }

    /// Like [`Self::read_gaps`], for the events after a position.
    pub(crate) async fn read_after(
        &mut self,
        position: i64,
        limit: usize,
        take: impl FnMut(i64, Envelope<'_>) -> bool,
    ) -> sqlx::Result<()> {
        let query =
            self.query(select_events!("FROM omnibox.log WHERE position > $1 ORDER BY position LIMIT $2"));
        read_events(query.bind(position).bind(limit as i64), take).await
    }
}

pub(super) async fn read_events(
    query: Query<'_>,
    mut take: impl FnMut(i64, Envelope<'_>) -> bool,
) -> sqlx::Result<()> {
    let each = |row: Row| {
        let event = Envelope {
            id: row.at(1)?,
            topic: row.at(2)?,
            event_type: row.at(3)?,
            version: row.at(4)?,
            key: row.at(5)?,
            payload: row.at(6)?,
            headers: row.at(7)?,
            occurred_at: row.at(8)?,
            published_at: row.at(9)?,
        };
        Ok(take(row.at(0)?, event))
    };
    query.each(each).await
}

impl Store {
    /// Like [`Tx::log_head`], to learn whether there is anything to read.
    pub(crate) async fn glance_at_log(&self, anchor: i64) -> Result<LogHead> {
        let mut rows = self.glance(&self.select_head(&anchor.to_string()), |row| self.read_head(row)).await?;
        rows.pop().ok_or(sqlx::Error::RowNotFound)?
    }

    fn select_head(&self, anchor: &str) -> String {
        const POSTGRES: &str = ", {started} AS started, pg_current_snapshot()::text AS snapshot,
            (SELECT CASE WHEN is_called THEN last_value ELSE last_value - 1 END FROM omnibox.log_position) AS drawn,
            (SELECT coalesce(max(position), 0) FROM omnibox.relays) AS passed,
            EXISTS (SELECT FROM omnibox.relays WHERE stopped_at IS NOT NULL)
                OR (SELECT seqcache <> 1 FROM pg_sequence WHERE seqrelid = 'omnibox.log_position'::regclass) AS stopped";
        format!(
            "SELECT coalesce((SELECT max(position) FROM omnibox.log), 0) AS newest,
                (SELECT event_id FROM omnibox.log WHERE position = {anchor}) AS anchor{}",
            if self.is_postgres() { POSTGRES } else { "" }
        )
    }

    fn read_head(&self, row: &Row) -> sqlx::Result<Result<LogHead>> {
        let mut head = LogHead { snapshot: None, newest: row.get("newest")?, anchor: row.get("anchor")? };
        if self.is_postgres() {
            let snapshot = Snapshot::parse(row.get("started")?, row.get("snapshot")?);
            head.snapshot = Some(snapshot.ok_or_else(|| sqlx::Error::Protocol("a snapshot".into()))?);
            let (drawn, passed, stopped): (i64, i64, bool) =
                (row.get("drawn")?, row.get("passed")?, row.get("stopped")?);
            if stopped || drawn < head.newest.max(passed) {
                return Ok(Err(Error::SequenceBehind { schema: self.schema().name().into() }));
            }
        }
        Ok(Ok(head))
    }

    /// Passes a result on. If the sequence is behind, it first writes that down: writers go on drawing
    /// positions, and the sequence would soon look healthy again.
    pub(crate) async fn latch<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(Error::SequenceBehind { .. }) = result {
            let stop = "UPDATE omnibox.relays SET stopped_at = greatest(position, (SELECT max(position) FROM omnibox.log))
                        WHERE stopped_at IS NULL";
            transact!(self, Write, |tx| {
                tx.ensure_whole(true).await?;
                tx.query(stop).run().await?
            })?;
        }
        result
    }

    /// Fails if a sequence is behind.
    pub(crate) async fn check_sequences(&self) -> Result<()> {
        self.latch(transact!(self, Read, |tx| drop(tx.log_head(0).await?))).await?;
        transact!(self, Read, |tx| tx.check_sequences().await?)
    }

    /// A transaction id above that of every writer that has drawn a position so far.
    pub(crate) async fn draw_fence(&self) -> Result<i64> {
        transact!(self, Write, |tx| tx.query("SELECT pg_current_xact_id()::text::bigint").value().await?)
    }
}

impl Snapshot {
    /// From PostgreSQL's `xmin:xmax:running,…`.
    fn parse(server: i64, text: &str) -> Option<Self> {
        let (xmax, running) = text.split_once(':')?.1.split_once(':')?;
        let running = running.split_terminator(',').map(|xid| xid.parse().ok()).collect::<Option<_>>()?;
        Some(Self { server, xmax: xmax.parse().ok()?, running })
    }
}
