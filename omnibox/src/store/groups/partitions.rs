//! Who reads each partition, how far, and what the broker dropped unread.

use std::{
    collections::HashMap,
    ops::{Range, RangeInclusive},
};

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use crate::store::{QueueId, StreamId, Tx};

/// One stretch of reading one partition.
#[derive(Clone, Copy)]
pub(crate) struct Reader {
    pub stream: StreamId,
    pub partition: i32,
    pub id: Uuid,
}

/// How the previous reader left a partition.
#[derive(Clone, Copy, Default)]
pub(crate) struct Handover {
    /// It never said that it was done: it may have died of a record.
    pub unclean: bool,
    pub next_offset: Option<i64>,
}

/// Offsets that the broker dropped before a group had read them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LostRange {
    /// The topic, as the code names it.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// The first and the last offset.
    pub offsets: RangeInclusive<i64>,
    /// When the group noticed.
    pub found_at: DateTime<Utc>,
}

impl Tx<'_> {
    pub(crate) async fn take_over(&mut self, reader: Reader, first: i64) -> sqlx::Result<Handover> {
        let left = self
            .query(
                "SELECT reader IS NOT NULL, nullif(next_offset, -1) FROM omnibox.partitions
                 WHERE stream = $1 AND number = $2 {for update}",
            )
            .bind(reader.stream.0)
            .bind(reader.partition)
            .optional(|row| Ok(Handover { unclean: row.get(0)?, next_offset: row.get(1)? }))
            .await?;
        self.query(
            "INSERT INTO omnibox.partitions AS saved (stream, number, reader, next_offset) VALUES ($1, $2, $3, $4)
             ON CONFLICT (stream, number) DO UPDATE SET reader = $3, next_offset = coalesce(nullif(saved.next_offset, -1), $4)",
        )
        .bind(reader.stream.0)
        .bind(reader.partition)
        .bind(reader.id)
        .bind(first)
        .run()
        .await?;
        Ok(left.unwrap_or_default())
    }

    /// Notes where partitions begin for the group, before it has done anything there that a failover could undo.
    pub(crate) async fn add_partitions(
        &mut self,
        group: QueueId,
        all: &HashMap<(String, i32), i64>,
    ) -> sqlx::Result<()> {
        self.query(
            "INSERT INTO omnibox.partitions (stream, number, next_offset)
             SELECT id, number, next FROM {rows topic=$2 number=$3 next=$4} JOIN omnibox.streams USING (topic)
             WHERE queue = $1 ORDER BY id, number ON CONFLICT DO NOTHING",
        )
        .bind(group.0)
        .column(all.keys().map(|(topic, _)| topic.as_str()))
        .column(all.keys().map(|(_, number)| *number))
        .column(all.values().copied())
        .run()
        .await
    }

    /// Where the group goes on, for each topic and partition that it has read.
    pub(crate) async fn next_offsets(&mut self, group: QueueId) -> sqlx::Result<HashMap<(String, i32), i64>> {
        let query = self.query(
            "SELECT topic, number, next_offset FROM omnibox.partitions JOIN omnibox.streams ON id = stream
             WHERE queue = $1 AND next_offset IS NOT NULL",
        );
        Ok(query
            .bind(group.0)
            .all(|row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?)))
            .await?
            .into_iter()
            .collect())
    }

    /// Saves each reader's next offset, and whether it has left in good order. Says of each whether it was saved.
    pub(crate) async fn save_offsets(
        &mut self,
        group: QueueId,
        all: &[(Reader, Option<i64>, bool)],
    ) -> sqlx::Result<Vec<bool>> {
        self.query(
            "UPDATE omnibox.partitions AS saved
             SET next_offset = coalesce(given.next, next_offset),
                 reader = CASE WHEN NOT given.gone THEN given.reader END
             FROM {rows of_stream=$1 of_number=$2 reader=$3 next=$4 gone=$5}
             WHERE (saved.stream, saved.number, saved.reader) = (of_stream, of_number, given.reader)
                AND {current $6 $7}
             RETURNING stream, number",
        )
        .column(all.iter().map(|(reader, ..)| reader.stream.0))
        .column(all.iter().map(|(reader, ..)| reader.partition))
        .column(all.iter().map(|(reader, ..)| reader.id))
        .column(all.iter().map(|&(_, next, _)| next))
        .column(all.iter().map(|&(.., gone)| gone))
        .bind(group.0)
        .bind(group.1)
        .all(|row| Ok((row.get(0)?, row.get(1)?)))
        .await
        .map(|saved| {
            all.iter().map(|(reader, ..)| saved.contains(&(reader.stream.0, reader.partition))).collect()
        })
    }

    pub(crate) async fn losses(&mut self, queue: QueueId) -> sqlx::Result<Vec<LostRange>> {
        self.query(
            "SELECT topic, number, low, high, found_at FROM omnibox.losses JOIN omnibox.streams ON id = stream
             WHERE queue = $1 ORDER BY topic, number, low",
        )
        .bind(queue.0)
        .all(|row| {
            Ok(LostRange {
                topic: row.get(0)?,
                partition: row.get(1)?,
                offsets: row.get(2)?..=row.get(3)?,
                found_at: row.get(4)?,
            })
        })
        .await
    }

    pub(crate) async fn record_loss(&mut self, reader: Reader, offsets: Range<i64>) -> sqlx::Result<()> {
        self.query(
            "INSERT INTO omnibox.losses (stream, number, low, high, found_at) VALUES ($1, $2, $3, $4, {now})
             ON CONFLICT DO NOTHING",
        )
        .bind(reader.stream.0)
        .bind(reader.partition)
        .bind(offsets.start)
        .bind(offsets.end - 1)
        .run()
        .await
    }
}
