//! The marks that make a message's effects happen once.

use std::collections::HashSet;

use sqlx::error::ErrorKind;
use uuid::Uuid;

use crate::{
    message::Message,
    store::{
        Access, QueueId, Store, StreamId, Tx,
        query::{Query, Row},
    },
};

/// From this many messages on, it pays to try first whether all are new.
const MANY: usize = 32;

/// What the group knows of a message that has just arrived.
pub(crate) enum Seen {
    /// It has been handled or stored.
    Before,
    /// Earlier messages of its key are waiting or dead.
    KeyHeld,
    New,
}

impl Seen {
    /// From whether the message's lane is held, which a mark says unless it was there before.
    pub(in crate::store) fn of_mark(held: Option<bool>) -> Self {
        held.map_or(Self::Before, |held| if held { Self::KeyHeld } else { Self::New })
    }

    /// From a row that begins with whether the message is marked, and whether its lane is held.
    fn of_look(row: &Row) -> sqlx::Result<Self> {
        Ok(if row.get(0)? { Self::Before } else { Self::of_mark(Some(row.get(1)?)) })
    }
}

/// What [`Tx::mark`] does, as a statement without arguments, so that it can share a round trip.
pub(crate) struct MarkAhead(pub(in crate::store) String);

impl Store {
    pub(crate) fn can_mark_ahead(&self, stream: StreamId) -> bool {
        self.is_postgres() && stream.imported().is_none()
    }

    pub(crate) fn mark_ahead(&self, queue: QueueId, stream: StreamId, message: &Message) -> MarkAhead {
        let prefix = self.schema().prefix(self.0.dialect);
        MarkAhead(format!("SELECT {prefix}{}", marking(queue, stream, message)))
    }

    /// Marks the first message, and [looks up](Tx::look_up) the second, where [`Self::can_mark_ahead`].
    pub(crate) async fn mark_and_look_up(
        &self,
        queue: QueueId,
        [done, (stream, next)]: [(StreamId, &Message); 2],
    ) -> sqlx::Result<Seen> {
        let sql = format!(
            "SELECT EXISTS (SELECT FROM omnibox.marks WHERE stream = {} AND id = '{}'), omnibox.is_held({}, '{}'), omnibox.{}",
            stream.0,
            next.mark,
            queue.0,
            next.lane.0,
            marking(queue, done.0, done.1)
        );
        let seen = self.in_one_trip(Access::Worker, &sql, Seen::of_look).await?.pop();
        // The statement does not see its own mark.
        let same = (done.0, done.1.mark) == (stream, next.mark);
        if same { Ok(Seen::Before) } else { seen.ok_or(sqlx::Error::RowNotFound) }
    }
}

/// The call, without its schema. Only numbers and digests go into its text.
fn marking(QueueId(queue, era): QueueId, StreamId(stream, _): StreamId, message: &Message) -> String {
    let (id, sent_at, lane) = (message.mark, sent_at(message), message.lane.0);
    format!("mark_ahead({stream}, '{id}', {sent_at}, {queue}, '{lane}', {era})")
}

fn sent_at(message: &Message) -> i64 {
    message.origin.timestamp.unwrap_or_else(|| chrono::Utc::now().timestamp_millis())
}

/// How far a record's timestamp may be ahead of the clock that omni-box completed it by. A later record at the
/// same place is of a recreated topic.
const CLOCK_SKEW_MS: i64 = 60 * 60 * 1000;

/// Whether a stream of imported marks has this id, or this place from no earlier than this time.
macro_rules! is_imported {
    ($stream:literal, $id:literal, $place:literal, $since:literal) => {
        concat!(
            "EXISTS (SELECT 1 FROM omnibox.marks AS old WHERE old.stream = ",
            $stream,
            " AND old.id IN (",
            $id,
            ", ",
            $place,
            ") AND (old.id = ",
            $id,
            " OR old.sent_at >= ",
            $since,
            "))"
        )
    };
}

fn place_of(message: &Message) -> Uuid {
    message.omni_box_place().unwrap_or(message.mark)
}

fn handled_since(message: &Message) -> i64 {
    message.origin.timestamp.unwrap_or(0).saturating_sub(CLOCK_SKEW_MS)
}

/// Binds what `is_imported!` needs beside the id. A group that has imported nothing pays nothing.
fn with_imported<'c>(query: Query<'c>, stream: StreamId, message: &Message) -> Query<'c> {
    match stream.imported() {
        Some(imported) => query.bind(imported.0).bind(place_of(message)).bind(handled_since(message)),
        None => query,
    }
}

fn era_has_ended() -> sqlx::Error {
    sqlx::Error::Protocol(
        "the database has restarted or the group was rewound, so the group starts over".into(),
    )
}

/// A mark of an era that has ended is given no time, so that its statement fails.
fn name_the_era(error: sqlx::Error) -> sqlx::Error {
    let ended = error.as_database_error().is_some_and(|error| error.kind() == ErrorKind::NotNullViolation);
    if ended { era_has_ended() } else { error }
}

impl Tx<'_> {
    /// Which of these messages, all of one group, were handled before a quiet rewind.
    pub(crate) async fn handled_before(
        &mut self,
        group: QueueId,
        messages: &[(StreamId, &Message)],
    ) -> sqlx::Result<Vec<usize>> {
        let each = || messages.iter().map(|(_, message)| *message);
        self.query(
            "SELECT n FROM {rows n=$1 stream=$2 id=$3 imported=$4 place=$5} WHERE EXISTS (
                SELECT 1 FROM omnibox.marks AS old
                WHERE old.stream IN (-given.stream, -given.imported) AND old.id IN (given.id, given.place)
                AND old.sent_at < (SELECT quiet_before FROM omnibox.queues WHERE id = $6))",
        )
        .column(0..messages.len() as i64)
        .column(messages.iter().map(|(stream, _)| stream.0))
        .column(each().map(|message| message.mark))
        .column(messages.iter().map(|(stream, _)| stream.1))
        .column(each().map(place_of))
        .bind(group.0)
        .all(|row| Ok(row.get::<i64>(0)? as usize))
        .await
    }

    /// Marks a message ahead of its handler. A replica that is handling it too is waited for.
    pub(crate) async fn mark(
        &mut self,
        queue: QueueId,
        stream: StreamId,
        message: &Message,
    ) -> sqlx::Result<Seen> {
        let sql = match stream.imported() {
            None => {
                "INSERT INTO omnibox.marks (stream, id, sent_at) VALUES ($1, $2, CASE WHEN {current $4 $6} THEN $3 END)
                 ON CONFLICT DO NOTHING RETURNING {held $4, $5}"
            }
            Some(_) => concat!(
                "INSERT INTO omnibox.marks (stream, id, sent_at) 
                 SELECT $1, $2, CASE WHEN {current $4 $6} THEN $3 END WHERE NOT ",
                is_imported!("$7", "$2", "$8", "$9"),
                " ON CONFLICT DO NOTHING RETURNING {held $4, $5}"
            ),
        };
        let query = self.query(sql).bind(stream.0).bind(message.mark).bind(sent_at(message));
        let marked = with_imported(query.bind(queue.0).bind(message.lane.0).bind(queue.1), stream, message)
            .optional(|row| row.get(0))
            .await
            .map_err(name_the_era)?;
        Ok(Seen::of_mark(marked))
    }

    /// Like [`Self::mark`], for a handler that is marked afterwards.
    pub(crate) async fn look_up(
        &mut self,
        queue: QueueId,
        stream: StreamId,
        message: &Message,
    ) -> sqlx::Result<Seen> {
        let sql = match stream.imported() {
            None => {
                "SELECT EXISTS (SELECT 1 FROM omnibox.marks WHERE stream = $1 AND id = $2), {held $3, $4},
                    {current $3 $5}"
            }
            Some(_) => concat!(
                "SELECT EXISTS (SELECT 1 FROM omnibox.marks WHERE stream = $1 AND id = $2) OR ",
                is_imported!("$6", "$2", "$7", "$8"),
                ", {held $3, $4}, {current $3 $5}"
            ),
        };
        let query = self.query(sql).bind(stream.0).bind(message.mark).bind(queue.0).bind(message.lane.0);
        with_imported(query.bind(queue.1), stream, message)
            .one(|row| if row.get(2)? { Seen::of_look(row) } else { Err(era_has_ended()) })
            .await
    }

    /// Marks messages, and says of each whether this call did. Holds must be read after it, not with it:
    /// a mark that it waited for may have come with one.
    pub(crate) async fn mark_all(
        &mut self,
        queue: QueueId,
        messages: &[(StreamId, &Message)],
    ) -> sqlx::Result<Vec<bool>> {
        // They are all of one group.
        let imported = messages.first().and_then(|(stream, _)| stream.imported());
        if imported.is_none() && messages.len() >= MANY && self.store.is_postgres() {
            let query = self.over_marks(
                "SELECT 1 WHERE CASE WHEN {current $4 $5} THEN omnibox.mark_if_new($1, $2, $3) END",
                queue,
                messages,
            );
            if query.count().await? > 0 {
                return Ok(vec![true; messages.len()]);
            }
        }
        let sql = match imported {
            None => {
                "INSERT INTO omnibox.marks (stream, id, sent_at)
                 SELECT stream, id, CASE WHEN {current $4 $5} THEN sent_at END
                 FROM {rows stream=$1 id=$2 sent_at=$3} WHERE true
                 ON CONFLICT DO NOTHING RETURNING stream, id"
            }
            Some(_) => concat!(
                "INSERT INTO omnibox.marks (stream, id, sent_at)
                 SELECT stream, id, CASE WHEN {current $4 $5} THEN sent_at END
                 FROM {rows stream=$1 id=$2 sent_at=$3 place=$7 since=$8} WHERE NOT ",
                is_imported!("$6", "given.id", "given.place", "given.since"),
                " ON CONFLICT DO NOTHING RETURNING stream, id"
            ),
        };
        let each = || messages.iter().map(|(_, message)| *message);
        let mut query = self.over_marks(sql, queue, messages);
        if let Some(imported) = imported {
            query = query.bind(imported.0).column(each().map(place_of)).column(each().map(handled_since));
        }
        let mut marked = HashSet::<(i32, Uuid)>::from_iter(
            query.all(|row| Ok((row.get(0)?, row.get(1)?))).await.map_err(name_the_era)?,
        );
        Ok(messages.iter().map(|(stream, message)| marked.remove(&(stream.0, message.mark))).collect())
    }

    fn over_marks(&mut self, sql: &str, queue: QueueId, messages: &[(StreamId, &Message)]) -> Query<'_> {
        self.query(sql)
            .column(messages.iter().map(|(stream, _)| stream.0))
            .column(messages.iter().map(|(_, message)| message.mark))
            .column(messages.iter().map(|(_, message)| sent_at(message)))
            .bind(queue.0)
            .bind(queue.1)
    }
}
