//! The marks that make a message's effects happen once.

use std::collections::HashSet;

use sqlx::error::ErrorKind;
use uuid::Uuid;

use crate::{
    message::Message,
    store::{
        Access, Ahead, Basis, QueueId, Store, StoredOutcome, StreamId, Tx,
        groups::witnesses::gone_back,
        query::{Query, Row},
        transact,
    },
};

/// From this many messages on, it pays to try first whether all are new.
const MANY: usize = 32;

/// What the group knows of a message that has just arrived.
#[derive(Clone, Copy, PartialEq, Eq)]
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

    fn of_look(row: &Row) -> sqlx::Result<Self> {
        Ok(if row.get("is_marked")? { Self::Before } else { Self::of_mark(Some(row.get("is_held")?)) })
    }
}

impl Store {
    pub(crate) fn can_mark_ahead(&self) -> bool {
        self.is_postgres()
    }

    /// Marks live messages, and stores those that have an outcome. Returns which are new. Only those are stored: in a
    /// rebalance another replica may have succeeded.
    pub(crate) async fn mark_and_store(
        &self,
        queue: QueueId,
        basis: Basis,
        messages: &[(StreamId, &Message)],
        outcomes: &[StoredOutcome],
    ) -> crate::Result<Vec<bool>> {
        transact!(self, Worker, |tx| {
            let are_new = tx.mark_all(basis, messages).await?;
            let all = messages.iter().map(|(_, message)| *message).zip(outcomes).zip(&are_new);
            tx.enqueue(queue, &Vec::from_iter(all.filter(|(_, is_new)| **is_new).map(|(new, _)| new)))
                .await?;
            are_new
        })
    }

    /// What [`Tx::mark`] does, as a statement without arguments. It fails without the last message's mark.
    pub(in crate::store) fn mark_ahead(
        &self,
        queue: QueueId,
        &Ahead { last, next, seed }: &Ahead<'_>,
        access: Access,
    ) -> String {
        let prefix = self.schema().prefix(self.0.dialect);
        format!("SELECT {prefix}{}", marking(queue, next, (last.0, last.1.mark), seed, access))
    }

    /// Marks the last message, and [looks up](Tx::look_up) the next, where [`Self::can_mark_ahead`].
    pub(in crate::store) async fn mark_and_look_up(
        &self,
        queue: QueueId,
        &Ahead { last: done, next: (stream, next), .. }: &Ahead<'_>,
        witness: (StreamId, Uuid),
    ) -> sqlx::Result<Seen> {
        let sql = format!(
            "SELECT EXISTS (SELECT FROM omnibox.marks WHERE stream = {} AND id = '{}') AS is_marked, omnibox.is_held({}, '{}') AS is_held, omnibox.{}",
            stream.0,
            next.mark,
            queue.0,
            next.lane.0,
            marking(queue, done, witness, Uuid::nil(), Access::Worker)
        );
        let seen = self.in_one_trip(Access::Worker, &sql, Seen::of_look).await?.pop();
        // The statement does not see its own mark.
        let same = (done.0, done.1.mark) == (stream, next.mark);
        if same { Ok(Seen::Before) } else { seen.ok_or(sqlx::Error::RowNotFound) }
    }
}

/// The call, without its schema. Only numbers and digests go into its text.
fn marking(
    QueueId(queue, generation): QueueId,
    (StreamId(stream, _), message): (StreamId, &Message),
    (StreamId(witness_stream, _), witness): (StreamId, Uuid),
    seed: Uuid,
    access: Access,
) -> String {
    let [statement, idle] = access.timeouts();
    let (id, sent_at, lane) = (message.mark, sent_at(message), message.lane.0);
    format!(
        "mark_next({stream}, '{id}', {sent_at}, {queue}, '{lane}', {generation}, {witness_stream}, '{witness}', '{seed}', '{statement}', '{idle}')"
    )
}

fn sent_at(message: &Message) -> i64 {
    message.origin.timestamp.unwrap_or_else(|| chrono::Utc::now().timestamp_millis())
}

fn former_of(message: &Message) -> Uuid {
    message.former.map_or(message.mark, |former| former.mark)
}

/// A mark whose basis has gone is given no time, so that its statement fails.
fn name_the_generation(error: sqlx::Error) -> sqlx::Error {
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
            "SELECT n, {has_mark} AND old.sent_at < (SELECT quiet_before FROM omnibox.queues WHERE id = $6)) AS quiet,
                {has_mark} AND coalesce(old.marked_at, 0) <= (SELECT salted_at FROM omnibox.queues WHERE id = $6)) AS salted
             FROM {{rows n=$1 stream=$2 id=$3 imported=$4 place=$5 former=$7}} WHERE {has_mark})"
        ))
        .column(0..messages.len() as i64)
        .column(messages.iter().map(|(stream, _)| stream.0))
        .column(each().map(|message| message.mark))
        .column(messages.iter().map(|(stream, _)| stream.1))
        .column(each().map(|message| message.omni_box_mark().0))
        .bind(group.0)
        .column(each().map(former_of))
        .all(|row| Ok(HandledBefore { index: row.get::<i64>("n")? as usize, quiet: row.get("quiet")?, salted: row.get("salted")? }))
        .await
    }

    /// Those of these marks that are there.
    pub(crate) async fn marked_among(
        &mut self,
        marks: &HashSet<(StreamId, Uuid)>,
    ) -> sqlx::Result<HashSet<Uuid>> {
        let query = self.query(
            "SELECT id FROM {rows stream=$1 id=$2}
             WHERE (SELECT 1 FROM omnibox.marks AS own WHERE own.stream = given.stream AND own.id = given.id) = 1",
        );
        let query =
            query.column(marks.iter().map(|(stream, _)| stream.0)).column(marks.iter().map(|(_, id)| *id));
        Ok(query.values().await?.into_iter().collect())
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
        .all(|row| Ok(row.get::<i64>("n")? as usize))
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
        let sql = "INSERT INTO omnibox.marks (stream, id, marked_at, sent_at)
                   SELECT $6, $7, {millis}, CASE WHEN {stands} THEN $9 END WHERE true
                   ON CONFLICT (stream, id) DO NOTHING RETURNING {held $1, $8}, {cause $10}";
        let query = self.on_message(sql, basis, stream, message).bind(sent_at(message)).bind(seed);
        let marked = query.optional_value().await;
        marked.map(Seen::of_mark).map_err(name_the_generation)
    }

    /// Like [`Self::mark`], for a handler that is marked afterwards.
    pub(crate) async fn look_up(
        &mut self,
        basis: Basis,
        stream: StreamId,
        message: &Message,
    ) -> sqlx::Result<Seen> {
        let sql = "SELECT EXISTS (SELECT 1 FROM omnibox.marks WHERE stream = $6 AND id = $7) AS is_marked, {held $1, $8} AS is_held, {stands} AS stands";
        self.on_message(sql, basis, stream, message)
            .one(|row| if row.get("stands")? { Seen::of_look(row) } else { Err(gone_back()) })
            .await
    }

    fn on_message(&mut self, sql: &str, basis: Basis, stream: StreamId, message: &Message) -> Query<'_> {
        basis.bind(self.query(sql)).bind(stream.0).bind(message.mark).bind(message.lane.0)
    }

    /// Marks those whose keys are free.
    pub(in crate::store) async fn mark_unless_held(
        &mut self,
        queue: QueueId,
        basis: Basis,
        messages: &[(StreamId, &Message)],
    ) -> sqlx::Result<Vec<Seen>> {
        let are_new = self.mark_all(basis, messages).await?;
        let new = || messages.iter().zip(&are_new).filter(|(_, is_new)| **is_new).map(|(new, _)| new);
        let held = self.held_among(queue, new().map(|(_, message)| message.lane)).await?;
        let unmarked = || new().filter(|(_, message)| held.contains(&message.lane));
        if !held.is_empty() {
            self.query(if self.store.is_postgres() {
                "SELECT omnibox.unmark($1, $2)"
            } else {
                "DELETE FROM omnibox.marks WHERE stream = $1 AND id = $2"
            })
            .column(unmarked().map(|(stream, _)| stream.0))
            .column(unmarked().map(|(_, message)| message.mark))
            .run()
            .await?;
        }
        let seen = |((_, message), is_new): (&(_, &Message), &bool)| {
            Seen::of_mark(is_new.then(|| held.contains(&message.lane)))
        };
        Ok(messages.iter().zip(&are_new).map(seen).collect())
    }

    /// Marks messages, and says of each whether this call did. Holds must be read after it, not with it:
    /// a mark that it waited for may have come with one.
    pub(crate) async fn mark_all(
        &mut self,
        basis: Basis,
        messages: &[(StreamId, &Message)],
    ) -> sqlx::Result<Vec<bool>> {
        if messages.len() >= MANY && self.store.is_postgres() {
            let all_new =
                "SELECT 1 WHERE CASE WHEN {stands} THEN omnibox.mark_all_new($6, $7, $8, {millis}) END";
            if self.over_marks(all_new, basis, messages).count().await? > 0 {
                return Ok(vec![true; messages.len()]);
            }
        }
        let sql = "INSERT INTO omnibox.marks (stream, id, marked_at, sent_at)
                   SELECT stream, id, {millis}, CASE WHEN {stands} THEN sent_at END FROM {rows stream=$6 id=$7 sent_at=$8}
                   WHERE true ON CONFLICT (stream, id) DO NOTHING RETURNING stream, id";
        let query = self.over_marks(sql, basis, messages);
        let mut marked = HashSet::<(i32, Uuid)>::from_iter(
            query.all(|row| Ok((row.get("stream")?, row.get("id")?))).await.map_err(name_the_generation)?,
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
