//! Taking a paused group back, so that it handles messages again.

use uuid::Uuid;

use crate::store::{AnyTransaction, QueueId, StreamId, Tx, count_or_delete};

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
    /// Ends the queue's generation, and keeps it from being resumed until [`Self::end_rewind`]. After a quiet one, an event that
    /// is dropped has the id that it was published under.
    pub(crate) async fn begin_rewind(&mut self, queue: QueueId, since: i64, quiet: bool) -> sqlx::Result<()> {
        self.query(
            "UPDATE omnibox.queues SET rewinds = rewinds + 1, rewinding_to = $2,
                own_rewinds = own_rewinds + 1,
                salt = CASE WHEN $3 THEN salt ELSE $5 END, salted_at = CASE WHEN $3 THEN salted_at ELSE {millis} END,
                quiet_before = CASE WHEN $3 THEN $4 WHEN quiet_before > $2 THEN $2 ELSE quiet_before END
             WHERE id = $1",
        )
        .bind(queue.0)
        .bind(since)
        .bind(quiet)
        .bind(i64::MAX)
        .bind(Uuid::new_v4())
        .run()
        .await?;
        // Those that are left have lapsed, and their messages are not to blame for that.
        let query = self.query(
            "UPDATE omnibox.holds SET claim = NULL, due_at = {now} WHERE queue = $1 AND claim IS NOT NULL",
        );
        query.bind(queue.0).run().await
    }

    /// Marks the messages that are still stored, whose marks may have been swept with the rest.
    pub(crate) async fn end_rewind(&mut self, group: QueueId) -> sqlx::Result<()> {
        self.query(
            "INSERT INTO omnibox.marks (stream, id, marked_at, sent_at)
             SELECT stream.id, mark, {millis}, coalesce(sent_at, {millis}) FROM omnibox.messages AS stored
             JOIN omnibox.streams AS stream ON stream.queue = $1 AND stream.topic = stored.topic
             WHERE stored.queue = $1 ON CONFLICT DO NOTHING",
        )
        .bind(group.0)
        .run()
        .await?;
        self.query("UPDATE omnibox.queues SET rewinding_to = NULL WHERE id = $1").bind(group.0).run().await
    }

    pub(crate) async fn set_next_offset(
        &mut self,
        stream: StreamId,
        partition: i32,
        offset: i64,
    ) -> sqlx::Result<()> {
        self.query(
            "INSERT INTO omnibox.partitions AS saved (stream, number, next_offset) VALUES ($1, $2, $3)
             ON CONFLICT (stream, number) DO UPDATE
             SET next_offset = $3, reader = NULL, mirrored = NULL, began_at = CASE WHEN saved.began_at > $3 THEN $3 ELSE saved.began_at END",
        )
        .bind(stream.0)
        .bind(partition)
        .bind(offset)
        .run()
        .await
    }

    /// Takes a group's relay back to before the first event that the group read at this time or later. Returns
    /// whether the log has one.
    pub(crate) async fn rewind_feed(
        &mut self,
        relay: QueueId,
        group: QueueId,
        since: i64,
    ) -> sqlx::Result<bool> {
        let first = self.query(
            "SELECT min(position) FROM omnibox.log WHERE event_id IN (
                SELECT id FROM omnibox.marks WHERE sent_at >= $2
                AND stream IN (SELECT id FROM omnibox.streams WHERE queue = $1 UNION SELECT -id FROM omnibox.streams WHERE queue = $1))",
        );
        let first = match since {
            i64::MIN => Some(0),
            _ => first.bind(group.0).bind(since).value::<Option<i64>>().await?,
        };
        let Some(first) = first else { return Ok(false) };
        self.lock_schema().await?;
        self.end_term(relay).await?;
        // They would overtake the events that come again.
        let first = first.min(self.first_deferred(relay, None).await?.unwrap_or(first));
        self.forget_deferred(relay, None).await?;
        let before = self.query(
            "SELECT position, event_id FROM omnibox.log WHERE position < $1 ORDER BY position DESC LIMIT 1",
        );
        let (position, id): (Option<i64>, Option<Uuid>) = before
            .bind(first)
            .optional(|row| Ok((row.get("position")?, row.get("event_id")?)))
            .await?
            .unzip();
        for statement in [
            "UPDATE omnibox.relays SET position = $2, event_id = $3, holder = NULL, epoch = NULL WHERE queue = $1 AND position > $2",
            "DELETE FROM omnibox.gaps WHERE queue = $1 AND (low > $2 OR $3 IS NULL)",
            "UPDATE omnibox.gaps SET high = $2 WHERE queue = $1 AND high > $2 AND $3 IS NOT NULL",
        ] {
            self.query(statement).bind(relay.0).bind(position.unwrap_or(0)).bind(id).run().await?;
        }
        Ok(true)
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
            ids = query.bind(group.0).bind(*since).values().await?;
        } else {
            let query = self.query("SELECT id, topic, source_partition, source_offset, sent_at FROM omnibox.messages WHERE queue = $1");
            let each = |row: crate::store::query::Row| {
                let (of_topic, of_partition, offset, sent_at): (&str, i32, i64, Option<i64>) = (
                    row.get("topic")?,
                    row.get("source_partition")?,
                    row.get("source_offset")?,
                    row.get("sent_at")?,
                );
                // The time tells a record from one at the same offset of a topic that has been created anew.
                let comes = |again: &Again| {
                    matches!(again, Again::Offsets { topic, partition, from, to, oldest }
                    if *partition == of_partition && topic == of_topic && (*from..*to).contains(&offset) && sent_at >= Some(*oldest))
                };
                if again.iter().any(comes) {
                    ids.push(row.get("id")?);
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

    /// One step through a stream's marks. Those of this time or later are counted and, if `really`, moved to where they
    /// only tell that a message has been handled before. Also returns where to go on.
    pub(crate) async fn sweep_marks(
        &mut self,
        stream: StreamId,
        low: Uuid,
        since: i64,
        really: bool,
    ) -> sqlx::Result<(usize, Option<Uuid>)> {
        let (high, next) = self.marks_from(stream.0, low).await?;
        let these = "FROM omnibox.marks WHERE stream = $1 AND id BETWEEN $2 AND $3 AND sent_at >= $4";
        let keep = format!(
            "INSERT INTO omnibox.marks (stream, id, sent_at, marked_at) SELECT -stream, id, sent_at, marked_at {these} ON CONFLICT DO NOTHING"
        );
        let mut count = 0;
        for statement in really.then_some(keep).into_iter().chain([count_or_delete(these, really)]) {
            count = self.query(&statement).bind(stream.0).bind(low).bind(high).bind(since).count().await?;
        }
        Ok((count, next))
    }

    /// Every stream that the group may have marks under, that of imported ones included.
    pub(crate) async fn streams_with_marks(
        &mut self,
        group: QueueId,
    ) -> sqlx::Result<Vec<(String, StreamId)>> {
        let query = self.query("SELECT topic, id FROM omnibox.streams WHERE queue = $1").bind(group.0);
        query.all(|row| Ok((row.get("topic")?, StreamId(row.get("id")?, None)))).await
    }

    /// Whether a rewind may bring back any of the group's messages without publishing, or under other ids.
    pub(crate) async fn has_earlier_marks(&mut self, group: QueueId) -> sqlx::Result<bool> {
        let query = self.query(
            "SELECT 1 FROM omnibox.streams AS each_stream WHERE queue = $1
             AND EXISTS (SELECT 1 FROM omnibox.queues WHERE id = $1 AND (quiet_before > 0 OR salt IS NOT NULL))
             AND EXISTS (SELECT 1 FROM omnibox.marks WHERE stream = -each_stream.id)",
        );
        Ok(query.bind(group.0).count().await? > 0)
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
