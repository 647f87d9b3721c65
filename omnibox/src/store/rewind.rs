//! Taking a paused group back, so that it handles messages again.

use uuid::Uuid;

use super::{AnyTransaction, QueueId, StreamId, Tx, events::count_or_delete};

/// Stored messages looked at in one transaction.
const STEP: i64 = 1000;

/// The records that will come again.
pub(crate) enum Again {
    /// Those of a topic's partition, from one offset to below another, and none older than this time.
    Offsets { topic: String, partition: i32, from: i64, to: i64, oldest: i64 },
    /// Those that the log still has, and that the group read at this time or later.
    Logged { since: i64 },
}

impl Tx<'_> {
    /// Ends the queue's era, and keeps it from being resumed until [`Self::end_rewind`].
    pub(crate) async fn begin_rewind(&mut self, queue: QueueId) -> sqlx::Result<()> {
        let query =
            self.query("UPDATE omnibox.queues SET rewinds = rewinds + 1, rewinding = true WHERE id = $1");
        query.bind(queue.0).run().await?;
        // Those that are left have lapsed, and their messages are not to blame for that.
        let query = self.query(
            "UPDATE omnibox.holds SET claim = NULL, due_at = {now} WHERE queue = $1 AND claim IS NOT NULL",
        );
        query.bind(queue.0).run().await
    }

    /// Marks the messages that are still stored, whose marks may have been swept with the rest.
    pub(crate) async fn end_rewind(&mut self, group: QueueId) -> sqlx::Result<()> {
        self.query(
            "INSERT INTO omnibox.marks (stream, id, sent_at)
             SELECT stream.id, mark, coalesce(sent_at, $2) FROM omnibox.messages AS stored
             JOIN omnibox.streams AS stream ON stream.queue = $1 AND stream.topic = stored.topic
             WHERE stored.queue = $1 ON CONFLICT DO NOTHING",
        )
        .bind(group.0)
        .bind(chrono::Utc::now().timestamp_millis())
        .run()
        .await?;
        self.query("UPDATE omnibox.queues SET rewinding = false WHERE id = $1").bind(group.0).run().await
    }

    pub(crate) async fn set_next_offset(
        &mut self,
        stream: StreamId,
        partition: i32,
        offset: i64,
    ) -> sqlx::Result<()> {
        self.query(
            "INSERT INTO omnibox.partitions (stream, number, next_offset) VALUES ($1, $2, $3)
             ON CONFLICT (stream, number) DO UPDATE SET next_offset = $3, reader = NULL",
        )
        .bind(stream.0)
        .bind(partition)
        .bind(offset)
        .run()
        .await
    }

    /// Has a relay read the whole log again.
    pub(crate) async fn restart_relay(&mut self, relay: QueueId) -> sqlx::Result<()> {
        self.lock_schema().await?;
        let restart = "UPDATE omnibox.relays SET position = 0, event_id = NULL, holder = NULL, epoch = NULL WHERE queue = $1";
        for statement in [restart, "DELETE FROM omnibox.gaps WHERE queue = $1"] {
            self.query(statement).bind(relay.0).run().await?;
        }
        Ok(())
    }

    /// The ids of the group's stored messages that will come again, in steps.
    pub(crate) async fn coming_again(
        &mut self,
        group: QueueId,
        again: &[Again],
    ) -> sqlx::Result<Vec<Vec<i64>>> {
        let mut ids: Vec<i64> = Vec::new();
        if let [Again::Logged { since }] = again {
            let query = self.query(
                "SELECT id FROM omnibox.messages WHERE queue = $1 AND sent_at >= $2
                 AND mark IN (SELECT event_id FROM omnibox.log)",
            );
            ids = query.bind(group.0).bind(*since).all(|row| row.get(0)).await?;
        } else {
            let query = self.query("SELECT id, topic, source_partition, source_offset, sent_at FROM omnibox.messages WHERE queue = $1");
            let each = |row: super::query::Row| {
                let (of_topic, of_partition, offset, sent_at): (&str, i32, i64, Option<i64>) =
                    (row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?);
                // The time tells a record from one at the same offset of a topic that has been created anew.
                let comes = |again: &Again| {
                    matches!(again, Again::Offsets { topic, partition, from, to, oldest }
                    if *partition == of_partition && topic == of_topic && (*from..*to).contains(&offset) && sent_at >= Some(*oldest))
                };
                if again.iter().any(comes) {
                    ids.push(row.get(0)?);
                }
                Ok(true)
            };
            query.bind(group.0).each(each).await?;
        }
        ids.sort_unstable();
        Ok(ids.chunks(STEP as usize).map(Vec::from).collect())
    }

    /// Deletes stored messages together with their marks.
    pub(crate) async fn unstore(&mut self, group: QueueId, ids: &[i64]) -> sqlx::Result<usize> {
        self.query(
            "DELETE FROM omnibox.marks WHERE (stream, id) IN (
                SELECT stream.id, mark FROM {rows wanted=$2} JOIN omnibox.messages AS stored ON stored.id = wanted
                JOIN omnibox.streams AS stream ON stream.queue = $1 AND stream.topic = stored.topic)",
        )
        .bind(group.0)
        .column(ids.iter().copied())
        .run()
        .await?;
        self.discard(group, ids).await
    }

    /// One step through a stream's marks. Returns how many are of `sweep.since` or later, and where to go on.
    pub(crate) async fn sweep_marks(
        &mut self,
        stream: StreamId,
        low: Uuid,
        sweep: Sweep,
    ) -> sqlx::Result<(usize, Option<Uuid>)> {
        let (high, next) = self.marks_from(stream.0, low).await?;
        let these = "FROM omnibox.marks WHERE stream = $1 AND id BETWEEN $2 AND $3 AND sent_at >= $4";
        let keep = format!(
            "INSERT INTO omnibox.marks (stream, id, sent_at) SELECT -stream, id, sent_at {these} ON CONFLICT DO NOTHING"
        );
        let mut count = 0;
        for statement in (sweep.quiet && sweep.really)
            .then_some(keep)
            .into_iter()
            .chain([count_or_delete(these, sweep.really)])
        {
            count =
                self.query(&statement).bind(stream.0).bind(low).bind(high).bind(sweep.since).count().await?;
        }
        Ok((count, next))
    }

    /// Every stream that the group may have marks under: those of quiet rewinds first.
    pub(crate) async fn streams_with_marks(&mut self, group: QueueId) -> sqlx::Result<Vec<StreamId>> {
        self.query("SELECT -id FROM omnibox.streams WHERE queue = $1 UNION SELECT id FROM omnibox.streams WHERE queue = $1 ORDER BY 1")
            .bind(group.0)
            .all(|row| Ok(StreamId(row.get(0)?, None)))
            .await
    }

    /// Whether any of the group's messages was handled before a quiet rewind.
    pub(crate) async fn has_quiet_marks(&mut self, group: QueueId) -> sqlx::Result<bool> {
        let query = self.query(
            "SELECT 1 FROM omnibox.streams AS each_stream WHERE queue = $1
             AND EXISTS (SELECT 1 FROM omnibox.marks WHERE stream = -each_stream.id)",
        );
        Ok(query.bind(group.0).count().await? > 0)
    }
}

/// What to do with the marks of records sent at a time or later.
#[derive(Clone, Copy)]
pub(crate) struct Sweep {
    /// In milliseconds since 1970.
    pub since: i64,
    /// Remembers that their messages were handled.
    pub quiet: bool,
    /// Else they are only counted.
    pub really: bool,
}

impl StreamId {
    /// Whether it is where a quiet rewind keeps another stream's marks.
    pub(crate) fn is_quiet(self) -> bool {
        self.0 < 0
    }
}

impl AnyTransaction<'_> {
    /// Has the SQL function publish nothing for the rest of this transaction.
    pub(crate) async fn silence(&mut self) -> sqlx::Result<()> {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(tx) => {
                sqlx::raw_sql("SET LOCAL omnibox_publish.quiet = on").execute(&mut **tx).await.map(drop)
            }
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => Ok(()),
        }
    }
}
