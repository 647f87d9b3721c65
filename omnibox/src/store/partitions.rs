//! Who reads each partition, how far, and what the broker dropped unread.

use std::ops::Range;

use uuid::Uuid;

use super::{StreamId, Tx};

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

impl Tx<'_> {
    pub(crate) async fn take_over(&mut self, reader: Reader) -> sqlx::Result<Handover> {
        let left = self
            .query(
                "SELECT reader IS NOT NULL, next_offset FROM omnibox.partitions
                 WHERE stream = $1 AND number = $2 {for update}",
            )
            .bind(reader.stream.0)
            .bind(reader.partition)
            .optional(|row| Ok(Handover { unclean: row.get(0)?, next_offset: row.get(1)? }))
            .await?;
        self.query(
            "INSERT INTO omnibox.partitions (stream, number, reader) VALUES ($1, $2, $3)
             ON CONFLICT (stream, number) DO UPDATE SET reader = $3",
        )
        .bind(reader.stream.0)
        .bind(reader.partition)
        .bind(reader.id)
        .run()
        .await?;
        Ok(left.unwrap_or_default())
    }

    /// Saves each reader's next offset, and whether it has left in good order.
    pub(crate) async fn save_offsets(&mut self, all: &[(Reader, Option<i64>, bool)]) -> sqlx::Result<()> {
        self.query(
            "UPDATE omnibox.partitions AS saved
             SET next_offset = coalesce(given.next, next_offset),
                 reader = CASE WHEN NOT given.gone THEN given.reader END
             FROM {rows stream=$1 number=$2 reader=$3 next=$4 gone=$5}
             WHERE (saved.stream, saved.number, saved.reader) = (given.stream, given.number, given.reader)",
        )
        .column(all.iter().map(|(reader, ..)| reader.stream.0))
        .column(all.iter().map(|(reader, ..)| reader.partition))
        .column(all.iter().map(|(reader, ..)| reader.id))
        .column(all.iter().map(|&(_, next, _)| next))
        .column(all.iter().map(|&(.., gone)| gone))
        .run()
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
