//! Who reads each partition, how far, and what the broker dropped unread.

use std::{
    collections::HashMap,
    ops::{Range, RangeInclusive},
};

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use crate::{
    message::{Continuity, Position, Saved, SavedPartition, TopicId},
    store::{QueueId, StreamId, Tx, query::Row},
};

/// A timestamp that is further ahead is wrong, and must not put all later records in doubt.
const CLOCK_SKEW_MS: i64 = 5 * 60_000;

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
    /// Set if the group has marks of format 1: the records below this offset were read then.
    pub upgraded_offset: Option<i64>,
    /// The latest timestamp of a record with no id that the group finished in a topic that this one has replaced.
    pub replaced_until: Option<i64>,
    /// This topic may be a mirror of that one.
    pub mirrored: bool,
}

/// How far a reader has come.
#[derive(Clone, Copy)]
pub(crate) struct Progressed {
    pub reader: Reader,
    pub position: Option<Position>,
    /// The latest timestamp of a record with no id that it has finished.
    pub unnamed_until: Option<i64>,
    /// It leaves in good order.
    pub leaves: bool,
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

/// The leader epoch counts only with the offset that it was saved with.
fn read_position(row: &Row) -> sqlx::Result<Option<Position>> {
    let offset: Option<i64> = row.get("next_offset")?;
    let leader_epoch =
        if row.get::<Option<i64>>("epoch_offset")? == offset { row.get("leader_epoch")? } else { None };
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
                "SELECT reader IS NOT NULL AS unclean, nullif(next_offset, -1) AS next_offset, leader_epoch, epoch_offset,
                    (SELECT coalesce(upgraded_offset, 0) FROM omnibox.streams WHERE id = $1 AND upgraded_at IS NOT NULL) AS upgraded_offset,
                    replaced_until, mirrored IS TRUE AS mirrored
                 FROM omnibox.partitions WHERE stream = $1 AND number = $2 {for update}",
            )
            .bind(reader.stream.0)
            .bind(reader.partition)
            .optional(|row| Ok(Handover { unclean: row.get("unclean")?, position: read_position(row)?, upgraded_offset: row.get("upgraded_offset")?, replaced_until: row.get("replaced_until")?, mirrored: row.get("mirrored")? }))
            .await?;
        let taken = self
            .query(
                "INSERT INTO omnibox.partitions AS saved (stream, number, reader, next_offset)
                 SELECT $1, $2, $3, $4 WHERE NOT EXISTS (SELECT 1 FROM omnibox.streams WHERE id = $1 AND topic_id <> $5)
                 ON CONFLICT (stream, number) DO UPDATE SET reader = $3, next_offset = coalesce(nullif(saved.next_offset, -1), $4),
                    began_at = CASE WHEN saved.next_offset = -1 THEN $4 ELSE saved.began_at END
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
        let continuity = saved.continuity(found);
        let same = continuity == Continuity::Same;
        if !same {
            let forget = self.query(
                "UPDATE omnibox.partitions
                 SET reader = NULL, next_offset = NULL, leader_epoch = NULL, began_at = NULL, upgraded_offset = NULL,
                    mirrored = $3,
                    replaced_until = CASE
                        WHEN unnamed_until > {millis} + $4 THEN {millis} + $4
                        WHEN upgraded_offset > 0
                            THEN coalesce(unnamed_until, (SELECT upgraded_at FROM omnibox.streams WHERE id = stream))
                        ELSE coalesce(unnamed_until, replaced_until) END
                 WHERE stream = (SELECT id FROM omnibox.streams WHERE queue = $1 AND topic = $2)",
            );
            forget
                .bind(group.0)
                .bind(name)
                .bind(continuity == Continuity::Moved)
                .bind(CLOCK_SKEW_MS)
                .run()
                .await?;
            self.forget_erasures(group, name).await?;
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

    /// Saves where partitions go on for the group and where they began, unless they have a position.
    pub(crate) async fn add_partitions(
        &mut self,
        group: QueueId,
        topic: &str,
        all: &[(i32, Position, i64)],
    ) -> sqlx::Result<()> {
        self.query(
            "INSERT INTO omnibox.partitions AS old (stream, number, next_offset, began_at)
             SELECT id, number, next, began FROM {rows number=$3 next=$4 began=$5}, omnibox.streams
             WHERE queue = $1 AND topic = $2
                AND NOT EXISTS (SELECT 1 FROM omnibox.partitions AS known
                                WHERE known.stream = id AND known.number = given.number AND next_offset IS NOT NULL)
             ORDER BY number
             ON CONFLICT (stream, number) DO UPDATE SET next_offset = excluded.next_offset, began_at = excluded.began_at
             WHERE old.next_offset IS NULL",
        )
        .bind(group.0)
        .bind(topic)
        .column(all.iter().map(|(number, ..)| *number))
        .column(all.iter().map(|(_, position, _)| position.offset))
        .column(all.iter().map(|(.., began_at)| *began_at))
        .run()
        .await
    }

    /// By topic.
    pub(crate) async fn saved_positions(&mut self, group: QueueId) -> sqlx::Result<HashMap<String, Saved>> {
        let mut all = HashMap::<String, Saved>::new();
        self.query(
            "SELECT topic, cluster_id, topic_name, topic_id, number, next_offset, leader_epoch, epoch_offset,
                coalesce(began_at, -1) AS began_at, unnamed_until IS NOT NULL AS has_unnamed,
                (SELECT retirement FROM omnibox.queues WHERE id = $1) AS retirement
             FROM omnibox.streams LEFT JOIN omnibox.partitions ON id = stream WHERE queue = $1",
        )
        .bind(group.0)
        .each(|row| {
            let saved = all.entry(row.get("topic")?).or_default();
            saved.id = TopicId {
                cluster: row.get("cluster_id")?,
                name: row.get("topic_name")?,
                topic: row.get("topic_id")?,
            };
            saved.retirement = row.get("retirement")?;
            if let Some((number, position)) = row.get::<Option<i32>>("number")?.zip(read_position(&row)?) {
                saved.partitions.insert(
                    number,
                    SavedPartition {
                        position,
                        began_at: row.get("began_at")?,
                        has_unnamed: row.get("has_unnamed")?,
                    },
                );
            }
            Ok(true)
        })
        .await?;
        Ok(all)
    }

    /// Says of each whether it was saved.
    pub(crate) async fn save_offsets(
        &mut self,
        group: QueueId,
        all: &[Progressed],
    ) -> sqlx::Result<Vec<bool>> {
        let (readers, positions) =
            (|| all.iter().map(|each| each.reader), || all.iter().map(|each| each.position));
        self.query(
            "UPDATE omnibox.partitions AS saved
             SET next_offset = coalesce(given.next, next_offset),
                 leader_epoch = CASE WHEN given.next IS NULL THEN leader_epoch ELSE given.epoch END,
                 epoch_offset = coalesce(given.next, epoch_offset),
                 unnamed_until = CASE WHEN given.unnamed < unnamed_until THEN unnamed_until ELSE coalesce(given.unnamed, unnamed_until) END,
                 reader = CASE WHEN NOT given.gone THEN given.reader END
             FROM {rows of_stream=$1 of_number=$2 reader=$3 next=$4 epoch=$5 gone=$6 unnamed=$9}
             WHERE (saved.stream, saved.number, saved.reader) = (of_stream, of_number, given.reader)
                AND {current $7 $8}
             RETURNING stream, number",
        )
        .column(readers().map(|reader| reader.stream.0))
        .column(readers().map(|reader| reader.partition))
        .column(readers().map(|reader| reader.id))
        .column(positions().map(|position| Some(position?.offset)))
        .column(positions().map(|position| position?.leader_epoch))
        .column(all.iter().map(|each| each.leaves))
        .bind(group.0)
        .bind(group.1)
        .column(all.iter().map(|each| each.unnamed_until))
        .all(|row| Ok((row.get("stream")?, row.get("number")?)))
        .await
        .map(|saved| {
            readers().map(|reader| saved.contains(&(reader.stream.0, reader.partition))).collect()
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
                topic: row.get("topic")?,
                partition: row.get("number")?,
                offsets: row.get("low")?..=row.get("high")?,
                found_at: row.get("found_at")?,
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
