//! Reads omni-box's inbox table, and keeps its ids as marks.
//!
//! Its rows have no topic, so their marks go to a stream of the group whose topic is empty. They count on every
//! topic, also on one that the group takes up later.

use chrono::{DateTime, Utc};
use uuid::Uuid;

use crate::{
    Error, Result,
    message::Message,
    store::{Role, StreamId, Tx},
};

/// The name of someone else's table. Safe to put in SQL as it is.
pub(crate) struct Table(String);

impl Table {
    pub(crate) fn new(name: &str) -> Result<Self> {
        let is_plain = |part: &str| {
            !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        if name.splitn(2, '.').all(is_plain) {
            return Ok(Self(format!("\"{}\"", name.replace('.', "\".\""))));
        }
        Err(Error::setup(format!(
            "{name:?} cannot name a table: use letters, digits and `_`, after an optional `schema.`"
        )))
    }
}

/// How far a record's timestamp may be ahead of the clock that omni-box completed it by. A later record at the
/// same place is of a recreated topic.
const CLOCK_SKEW_MS: i64 = 60 * 60 * 1000;

impl Tx<'_> {
    /// Which of these messages omni-box has completed, in order.
    pub(crate) async fn imported_among(
        &mut self,
        imported: StreamId,
        messages: &[&Message],
    ) -> sqlx::Result<Vec<i64>> {
        let known_as = Vec::from_iter(messages.iter().map(|message| match message.omni_box_mark() {
            (place, true) => (place, message.origin.timestamp.unwrap_or(0).saturating_sub(CLOCK_SKEW_MS)),
            (id, false) => (id, i64::MIN),
        }));
        self.query(
            "SELECT n FROM {rows n=$2 id=$3 theirs=$4 since=$5}
             WHERE (SELECT 1 FROM omnibox.marks AS old WHERE old.stream = $1 AND old.id = given.id) = 1
                OR (SELECT sent_at FROM omnibox.marks AS old WHERE old.stream = $1 AND old.id = theirs) >= since ORDER BY n",
        )
        .bind(imported.0)
        .column(0..messages.len() as i64)
        .column(messages.iter().map(|message| message.mark))
        .column(known_as.iter().map(|(mark, _)| *mark))
        .column(known_as.iter().map(|(_, since)| *since))
        .values()
        .await
    }

    /// How many rows of each status omni-box has for a group.
    pub(crate) async fn omni_box_statuses(
        &mut self,
        Table(table): &Table,
        group: &str,
    ) -> sqlx::Result<Vec<(String, i64)>> {
        let sql = format!(
            "SELECT CAST(status AS text) AS status, count(*) AS found FROM {table} WHERE consumer_group = $1 GROUP BY 1 ORDER BY 1"
        );
        self.query(&sql).bind(group).all(|row| Ok((row.get("status")?, row.get("found")?))).await
    }

    /// The completed rows with ids above `after`, and when each was completed.
    pub(crate) async fn omni_box_completed(
        &mut self,
        Table(table): &Table,
        group: &str,
        after: &str,
        limit: i64,
    ) -> sqlx::Result<Vec<(String, DateTime<Utc>)>> {
        let sql = format!(
            "SELECT message_id, completed_at FROM {table}
             WHERE consumer_group = $1 AND message_id > $2 AND status = 'completed' ORDER BY message_id LIMIT $3"
        );
        self.query(&sql)
            .bind(group)
            .bind(after)
            .bind(limit)
            .all(|row| Ok((row.get("message_id")?, row.get("completed_at")?)))
            .await
    }

    /// The stream of a group's imported marks. It ends the group's generation, so that a replica that is running looks there too.
    pub(crate) async fn import_stream(&mut self, group: &str) -> sqlx::Result<StreamId> {
        let queue = self.register(Role::Group, group).await?;
        self.query(
            "UPDATE omnibox.queues SET rewinds = rewinds + 1, own_rewinds = own_rewinds + 1 WHERE id = $1",
        )
        .bind(queue.0)
        .run()
        .await?;
        self.query(
            "INSERT INTO omnibox.streams (queue, topic, upgraded_at) VALUES ($1, '', NULL)
             ON CONFLICT (queue, topic) DO UPDATE SET topic = '' RETURNING id",
        )
        .bind(queue.0)
        .one(|row| Ok(StreamId(row.get("id")?, None)))
        .await
    }

    pub(crate) async fn import_marks(
        &mut self,
        stream: StreamId,
        marks: &[(Uuid, DateTime<Utc>)],
    ) -> sqlx::Result<()> {
        self.query(
            "INSERT INTO omnibox.marks (stream, id, sent_at)
             SELECT $1, id, sent_at FROM {rows id=$2 sent_at=$3} WHERE true ON CONFLICT DO NOTHING",
        )
        .bind(stream.0)
        .column(marks.iter().map(|(mark, _)| *mark))
        .column(marks.iter().map(|(_, handled_at)| handled_at.timestamp_millis()))
        .run()
        .await
    }
}

impl StreamId {
    /// The stream of the group's imported marks, if it has any.
    pub(crate) fn imported(self) -> Option<Self> {
        self.1.map(|imported| Self(imported, None))
    }
}
