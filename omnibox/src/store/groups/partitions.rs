//! Who reads each partition, how far, and what the broker dropped unread.

use std::{
    collections::HashMap,
    ops::{Range, RangeInclusive},
};

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use crate::{
    message::{Continuity, Position, Saved, TopicId},
    store::{QueueId, StreamId, Tx, query::Row},
};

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
    pub position: Option<Position>,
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

/// From an offset, a leader epoch, and the offset that the epoch was saved with.
fn read_position(row: &Row, column: usize) -> sqlx::Result<Option<Position>> {
    let offset: Option<i64> = row.get(column)?;
    let leader_epoch =
        if row.get::<Option<i64>>(column + 2)? == offset { row.get(column + 1)? } else { None };
    Ok(offset.map(|offset| Position { offset, leader_epoch }))
}

impl Tx<'_> {
    /// A reader of a topic that the group has since left for another of its name gets nothing, and saves nothing.
    pub(crate) async fn take_over(
        &mut self,
        reader: Reader,
        topic_id: Option<Uuid>,
        first: i64,
    ) -> sqlx::Result<Handover> {
        let left = self
            .query(
                "SELECT reader IS NOT NULL, nullif(next_offset, -1), leader_epoch, epoch_offset FROM omnibox.partitions
                 WHERE stream = $1 AND number = $2 {for update}",
            )
            .bind(reader.stream.0)
            .bind(reader.partition)
            .optional(|row| Ok(Handover { unclean: row.get(0)?, position: read_position(row, 1)? }))
            .await?;
        let taken = self
            .query(
                "INSERT INTO omnibox.partitions AS saved (stream, number, reader, next_offset)
                 SELECT $1, $2, $3, $4 WHERE NOT EXISTS (SELECT 1 FROM omnibox.streams WHERE id = $1 AND topic_id <> $5)
                 ON CONFLICT (stream, number) DO UPDATE SET reader = $3, next_offset = coalesce(nullif(saved.next_offset, -1), $4)
                 RETURNING 1",
            )
            .bind(reader.stream.0)
            .bind(reader.partition)
            .bind(reader.id)
            .bind(first)
            .bind(topic_id)
            .count()
            .await?;
        Ok(left.filter(|_| taken > 0).unwrap_or_default())
    }

    /// Has the group's members decide in turn which topics their positions belong to.
    pub(crate) async fn lock_streams(&mut self, group: QueueId) -> sqlx::Result<()> {
        let query = self.query("SELECT 1 FROM omnibox.streams WHERE queue = $1 ORDER BY id {for update}");
        query.bind(group.0).run().await
    }

    /// Notes which topic has this name now. If it is another than was saved, the group's positions are forgotten.
    pub(crate) async fn follow_topic(
        &mut self,
        group: QueueId,
        name: &str,
        saved: &Saved,
        found: &TopicId,
    ) -> sqlx::Result<()> {
        let same = saved.continuity(found) == Continuity::Same;
        if !same {
            let forget = self.query(
                "DELETE FROM omnibox.partitions
                 WHERE stream = (SELECT id FROM omnibox.streams WHERE queue = $1 AND topic = $2)",
            );
            forget.bind(group.0).bind(name).run().await?;
        }
        if saved.id == *found {
            return Ok(());
        }
        self.query(
            "UPDATE omnibox.streams
             SET cluster_id = coalesce($3, cluster_id), topic_name = $6,
                 topic_id = coalesce($4, CASE WHEN $5 THEN topic_id END)
             WHERE queue = $1 AND topic = $2",
        )
        .bind(group.0)
        .bind(name)
        .bind(found.cluster.as_deref())
        .bind(found.topic)
        .bind(same)
        .bind(found.name.as_deref())
        .run()
        .await
    }

    /// Saves where partitions begin for the group, unless they have a position.
    pub(crate) async fn add_partitions(
        &mut self,
        group: QueueId,
        topic: &str,
        all: &[(i32, Position)],
    ) -> sqlx::Result<()> {
        self.query(
            "INSERT INTO omnibox.partitions (stream, number, next_offset)
             SELECT id, number, next FROM {rows number=$3 next=$4}, omnibox.streams
             WHERE queue = $1 AND topic = $2 ORDER BY number ON CONFLICT DO NOTHING",
        )
        .bind(group.0)
        .bind(topic)
        .column(all.iter().map(|(number, _)| *number))
        .column(all.iter().map(|(_, position)| position.offset))
        .run()
        .await
    }

    /// By topic.
    pub(crate) async fn saved_positions(&mut self, group: QueueId) -> sqlx::Result<HashMap<String, Saved>> {
        let mut all = HashMap::<String, Saved>::new();
        self.query(
            "SELECT topic, cluster_id, topic_name, topic_id, number, next_offset, leader_epoch, epoch_offset
             FROM omnibox.streams LEFT JOIN omnibox.partitions ON id = stream WHERE queue = $1",
        )
        .bind(group.0)
        .each(|row| {
            let saved = all.entry(row.get(0)?).or_default();
            saved.id = TopicId { cluster: row.get(1)?, name: row.get(2)?, topic: row.get(3)? };
            saved.positions.extend(row.get::<Option<i32>>(4)?.zip(read_position(&row, 5)?));
            Ok(true)
        })
        .await?;
        Ok(all)
    }

    /// Saves each reader's position, and whether it has left in good order. Says of each whether it was saved.
    pub(crate) async fn save_offsets(
        &mut self,
        group: QueueId,
        all: &[(Reader, Option<Position>, bool)],
    ) -> sqlx::Result<Vec<bool>> {
        let positions = || all.iter().map(|&(_, position, _)| position);
        self.query(
            "UPDATE omnibox.partitions AS saved
             SET next_offset = coalesce(given.next, next_offset),
                 leader_epoch = CASE WHEN given.next IS NULL THEN leader_epoch ELSE given.epoch END,
                 epoch_offset = coalesce(given.next, epoch_offset),
                 reader = CASE WHEN NOT given.gone THEN given.reader END
             FROM {rows of_stream=$1 of_number=$2 reader=$3 next=$4 epoch=$5 gone=$6}
             WHERE (saved.stream, saved.number, saved.reader) = (of_stream, of_number, given.reader)
                AND {current $7 $8}
             RETURNING stream, number",
        )
        .column(all.iter().map(|(reader, ..)| reader.stream.0))
        .column(all.iter().map(|(reader, ..)| reader.partition))
        .column(all.iter().map(|(reader, ..)| reader.id))
        .column(positions().map(|position| Some(position?.offset)))
        .column(positions().map(|position| position?.leader_epoch))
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

    /// Moves the reader past them too, so that no other finds them again.
    pub(crate) async fn record_loss(&mut self, reader: Reader, offsets: Range<i64>) -> sqlx::Result<()> {
        for statement in [
            "INSERT INTO omnibox.losses (stream, number, low, high, found_at) VALUES ($1, $2, $3, $4 - 1, {now})
             ON CONFLICT DO NOTHING",
            "UPDATE omnibox.partitions SET next_offset = $4 WHERE stream = $1 AND number = $2 AND next_offset = $3",
        ] {
            let query = self.query(statement).bind(reader.stream.0).bind(reader.partition);
            query.bind(offsets.start).bind(offsets.end).run().await?;
        }
        Ok(())
    }
}
