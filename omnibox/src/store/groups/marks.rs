//! The marks that make a message's effects happen once.

use std::collections::HashSet;

use sqlx::error::ErrorKind;
use uuid::Uuid;

use crate::{
    message::Message,
    store::{
        Access, Basis, QueueId, Store, StreamId, Tx,
        groups::witnesses::gone_back,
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

    /// It fails without the `witness`, which is an earlier mark.
    pub(crate) fn mark_ahead(
        &self,
        queue: QueueId,
        message: (StreamId, &Message),
        witness: (StreamId, Uuid),
        seed: Uuid,
    ) -> MarkAhead {
        let prefix = self.schema().prefix(self.0.dialect);
        MarkAhead(format!("SELECT {prefix}{}", marking(queue, message, witness, seed)))
    }

    /// Marks the first message, and [looks up](Tx::look_up) the second, where [`Self::can_mark_ahead`].
    pub(crate) async fn mark_and_look_up(
        &self,
        queue: QueueId,
        [done, (stream, next)]: [(StreamId, &Message); 2],
        witness: (StreamId, Uuid),
    ) -> sqlx::Result<Seen> {
        let sql = format!(
            "SELECT EXISTS (SELECT FROM omnibox.marks WHERE stream = {} AND id = '{}'), omnibox.is_held({}, '{}'), omnibox.{}",
            stream.0,
            next.mark,
            queue.0,
            next.lane.0,
            marking(queue, done, witness, Uuid::nil())
        );
        let seen = self.in_one_trip(Access::Worker, &sql, Seen::of_look).await?.pop();
        // The statement does not see its own mark.
        let same = (done.0, done.1.mark) == (stream, next.mark);
        if same { Ok(Seen::Before) } else { seen.ok_or(sqlx::Error::RowNotFound) }
    }
}

/// The call, without its schema. Only numbers and digests go into its text.
fn marking(
    QueueId(queue, era): QueueId,
    (StreamId(stream, _), message): (StreamId, &Message),
    (StreamId(witness_stream, _), witness): (StreamId, Uuid),
    seed: Uuid,
) -> String {
    let (id, sent_at, lane) = (message.mark, sent_at(message), message.lane.0);
    format!(
        "mark_next({stream}, '{id}', {sent_at}, {queue}, '{lane}', {era}, {witness_stream}, '{witness}', '{seed}')"
    )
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
    message.omni_box_place().unwrap_or(former_of(message))
}

fn former_of(message: &Message) -> Uuid {
    message.former.map_or(message.mark, |former| former.mark)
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

/// A mark whose basis has gone is given no time, so that its statement fails.
fn name_the_era(error: sqlx::Error) -> sqlx::Error {
    let ended = error.as_database_error().is_some_and(|error| error.kind() == ErrorKind::NotNullViolation);
    if ended { gone_back() } else { error }
}

/// What its earlier mark says of a message, as in a [`Message`].
pub(crate) struct HandledBefore {
    pub index: usize,
    pub quiet: bool,
    pub salted: bool,
}

impl Tx<'_> {
    /// Which of these messages, all of one group, were handled before a rewind.
    pub(crate) async fn handled_before(
        &mut self,
        group: QueueId,
        messages: &[(StreamId, &Message)],
    ) -> sqlx::Result<Vec<HandledBefore>> {
        let each = || messages.iter().map(|(_, message)| *message);
        let has_mark = "EXISTS (SELECT 1 FROM omnibox.marks AS old
            WHERE old.stream IN (-given.stream, -given.imported) AND old.id IN (given.id, given.place, given.former)";
        self.query(&format!(
            "SELECT n, {has_mark} AND old.sent_at < (SELECT quiet_before FROM omnibox.queues WHERE id = $6)),
                {has_mark} AND coalesce(old.marked_at, 0) <= (SELECT salted_at FROM omnibox.queues WHERE id = $6))
             FROM {{rows n=$1 stream=$2 id=$3 imported=$4 place=$5 former=$7}} WHERE {has_mark})"
        ))
        .column(0..messages.len() as i64)
        .column(messages.iter().map(|(stream, _)| stream.0))
        .column(each().map(|message| message.mark))
        .column(messages.iter().map(|(stream, _)| stream.1))
        .column(each().map(place_of))
        .bind(group.0)
        .column(each().map(former_of))
        .all(|row| Ok(HandledBefore { index: row.get::<i64>(0)? as usize, quiet: row.get(1)?, salted: row.get(2)? }))
        .await
    }

    /// Which of these have their former mark from format 1, and not their own. `None` while a binary of that format
    /// works in the group, which would not know our marks of them.
    pub(crate) async fn marked_formerly(
        &mut self,
        group: QueueId,
        messages: &[(StreamId, &Message)],
    ) -> sqlx::Result<Option<Vec<usize>>> {
        let older = "SELECT 1 FROM omnibox.replicas WHERE queue = $1 AND stamp IS NULL AND working AND alive_until > {now}";
        if self.query(older).bind(group.0).count().await? > 0 {
            return Ok(None);
        }
        self.query(
            "SELECT n FROM {rows n=$1 stream=$2 id=$3 former=$4}
             WHERE (SELECT marked_at IS NULL FROM omnibox.marks AS old WHERE old.stream = given.stream AND old.id = given.former)
                AND (SELECT 1 FROM omnibox.marks AS own WHERE own.stream = given.stream AND own.id = given.id) IS NULL",
        )
        .column(0..messages.len() as i64)
        .column(messages.iter().map(|(stream, _)| stream.0))
        .column(messages.iter().map(|(_, message)| message.mark))
        .column(messages.iter().map(|(_, message)| former_of(message)))
        .all(|row| Ok(row.get::<i64>(0)? as usize))
        .await
        .map(Some)
    }

    /// Marks a message ahead of its handler, whose SQL makes the ids of events from `seed`. A replica that is handling it
    /// too is waited for.
    pub(crate) async fn mark(
        &mut self,
        basis: Basis,
        stream: StreamId,
        message: &Message,
        seed: Uuid,
    ) -> sqlx::Result<Seen> {
        macro_rules! insert {
            ($wanted:expr) => {
                concat!(
                    "INSERT INTO omnibox.marks (stream, id, marked_at, sent_at)
                     SELECT $6, $7, {millis}, CASE WHEN {stands} THEN $9 END WHERE ",
                    $wanted,
                    " ON CONFLICT (stream, id) DO NOTHING RETURNING {held $1, $8}, {cause $10}"
                )
            };
        }
        let sql = match stream.imported() {
            None => insert!("true"),
            Some(_) => insert!(concat!("NOT ", is_imported!("$11", "$7", "$12", "$13"))),
        };
        let query = self.on_message(sql, basis, stream, message).bind(sent_at(message)).bind(seed);
        let marked = with_imported(query, stream, message).optional(|row| row.get(0)).await;
        marked.map(Seen::of_mark).map_err(name_the_era)
    }

    /// Like [`Self::mark`], for a handler that is marked afterwards.
    pub(crate) async fn look_up(
        &mut self,
        basis: Basis,
        stream: StreamId,
        message: &Message,
    ) -> sqlx::Result<Seen> {
        let sql = match stream.imported() {
            None => {
                "SELECT EXISTS (SELECT 1 FROM omnibox.marks WHERE stream = $6 AND id = $7), {held $1, $8}, {stands}"
            }
            Some(_) => concat!(
                "SELECT EXISTS (SELECT 1 FROM omnibox.marks WHERE stream = $6 AND id = $7) OR ",
                is_imported!("$9", "$7", "$10", "$11"),
                ", {held $1, $8}, {stands}"
            ),
        };
        with_imported(self.on_message(sql, basis, stream, message), stream, message)
            .one(|row| if row.get(2)? { Seen::of_look(row) } else { Err(gone_back()) })
            .await
    }

    fn on_message(&mut self, sql: &str, basis: Basis, stream: StreamId, message: &Message) -> Query<'_> {
        basis.bind(self.query(sql)).bind(stream.0).bind(message.mark).bind(message.lane.0)
    }

    /// Marks messages, and says of each whether this call did. Holds must be read after it, not with it:
    /// a mark that it waited for may have come with one.
    pub(crate) async fn mark_all(
        &mut self,
        basis: Basis,
        messages: &[(StreamId, &Message)],
    ) -> sqlx::Result<Vec<bool>> {
        // They are all of one group.
        let imported = messages.first().and_then(|(stream, _)| stream.imported());
        if imported.is_none() && messages.len() >= MANY && self.store.is_postgres() {
            let all_new =
                "SELECT 1 WHERE CASE WHEN {stands} THEN omnibox.mark_all_new($6, $7, $8, {millis}) END";
            if self.over_marks(all_new, basis, messages).count().await? > 0 {
                return Ok(vec![true; messages.len()]);
            }
        }
        macro_rules! insert {
            ($($rows:expr),*) => {
                concat!(
                    "INSERT INTO omnibox.marks (stream, id, marked_at, sent_at)
                     SELECT stream, id, {millis}, CASE WHEN {stands} THEN sent_at END FROM ",
                    $($rows),*,
                    " ON CONFLICT (stream, id) DO NOTHING RETURNING stream, id"
                )
            };
        }
        let sql = match imported {
            None => insert!("{rows stream=$6 id=$7 sent_at=$8} WHERE true"),
            Some(_) => insert!(
                "{rows stream=$6 id=$7 sent_at=$8 place=$10 since=$11} WHERE NOT ",
                is_imported!("$9", "given.id", "given.place", "given.since")
            ),
        };
        let each = || messages.iter().map(|(_, message)| *message);
        let mut query = self.over_marks(sql, basis, messages);
        if let Some(imported) = imported {
            query = query.bind(imported.0).column(each().map(place_of)).column(each().map(handled_since));
        }
        let mut marked = HashSet::<(i32, Uuid)>::from_iter(
            query.all(|row| Ok((row.get(0)?, row.get(1)?))).await.map_err(name_the_era)?,
        );
        Ok(messages.iter().map(|(stream, message)| marked.remove(&(stream.0, message.mark))).collect())
    }

    fn over_marks(&mut self, sql: &str, basis: Basis, messages: &[(StreamId, &Message)]) -> Query<'_> {
        basis
            .bind(self.query(sql))
            .column(messages.iter().map(|(stream, _)| stream.0))
            .column(messages.iter().map(|(_, message)| message.mark))
            .column(messages.iter().map(|(_, message)| sent_at(message)))
    }
}
