//! Writing events, in a transaction that is the caller's.

use std::collections::{BTreeMap, HashMap};

use tokio::sync::Notify;
use uuid::Uuid;

use crate::{
    Draft,
    schema::header::TRACESTATE,
    store::{
        AnyTransaction, Database, Schema, Tx,
        database::{AnyConnection, Dialect, each_driver},
        query::Query,
    },
};

/// Payload bytes in one statement, far below what PostgreSQL takes in one message.
const STATEMENT_BYTES: usize = 16 << 20;

/// Rung by every publish, for the relays in this process. NOTIFY would slow every commit in the cluster.
pub(crate) static PUBLISHED: Notify = Notify::const_new();

/// What became of an event that was published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// The event's id; for a repeat, the first event's.
    pub id: Uuid,
    /// Whether its [idempotency key](Draft::idempotency_key) was taken already, so that nothing was written.
    pub repeated: bool,
}

/// A connection inside a transaction.
pub(crate) struct Writer<'a> {
    connection: AnyConnection<'a>,
    schema: &'a Schema,
}

impl Tx<'_> {
    pub(crate) fn writer(&mut self) -> Writer<'_> {
        let schema = self.store.schema();
        let connection = each_driver!(AnyTransaction, self.for_handler(), |tx| same!(AnyConnection)(tx));
        Writer { connection, schema }
    }
}

/// The rows of [`Writer::take_in`], with their times settled.
macro_rules! select_given {
    ($more:literal) => {
        concat!(
            "SELECT id, coalesce(occurred_at, {now}) AS occurred_at, topic, event_type, version, key,
                {json headers} AS headers, {json payload} AS payload,
                coalesce(deliver_at, {now+ delay}) AS due_at, idempotency_key, $13 AS taken_by",
            $more,
            " FROM {rows id=$1 occurred_at=$2 topic=$3 event_type=$4 version=$5 key=$6 headers=$7 payload=$8 \
                deliver_at=$9 delay=$10 idempotency_key=$11 n=$12}"
        )
    };
}

/// Keys are taken in one order, so that two calls that share several cannot deadlock.
const TAKE_IN_POSTGRES: &str = concat!(
    "WITH events AS (",
    select_given!(", n"),
    "), taken AS (
        INSERT INTO omnibox.idempotency_keys (kept_from, event_id, taken_by, topic, key)
        SELECT greatest({now}, due_at), id, taken_by, topic, idempotency_key FROM events
        WHERE idempotency_key IS NOT NULL ORDER BY topic, idempotency_key
        ON CONFLICT DO NOTHING RETURNING topic, key
     ), fresh AS (
        SELECT * FROM events WHERE idempotency_key IS NULL
        UNION ALL
        SELECT * FROM events WHERE (topic, idempotency_key) IN (SELECT topic, key FROM taken)
     ), at_once AS (
        INSERT INTO omnibox.log (event_id, occurred_at, topic, event_type, version, key, headers, payload)
        SELECT id, occurred_at, topic, event_type, version, key, headers, payload FROM fresh
        WHERE due_at IS NULL ORDER BY n
     ), later AS (
        INSERT INTO omnibox.delayed (due_at, event_id, occurred_at, topic, event_type, version, key, headers, payload)
        SELECT due_at, id, occurred_at, topic, event_type, version, key, headers, payload FROM fresh
        WHERE due_at IS NOT NULL ORDER BY n
     ) SELECT 1 FROM taken"
);
const TAKE_IN_SQLITE: &str = concat!("INSERT INTO omnibox.intake ", select_given!(""));

impl<'a> Writer<'a> {
    pub(crate) fn new<DB: Database>(connection: &'a mut DB::Connection, schema: &'a Schema) -> Self {
        Self { connection: DB::erase_connection(connection), schema }
    }

    pub(crate) fn schema(&self) -> &Schema {
        self.schema
    }

    /// No deadline: the transaction is the caller's, and so is how long it may wait.
    pub(super) fn query(&mut self, template: &str) -> Query<'_> {
        let connection =
            each_driver!(AnyConnection, &mut self.connection, |inner| same!(AnyConnection)(inner));
        Query::new(connection, self.schema, template, None)
    }

    pub(super) fn dialect(&self) -> Dialect {
        each_driver!(AnyConnection, &self.connection, |_inner, dialect| dialect)
    }

    /// Writes drafts that have passed their checks, in order, and says what became of each.
    pub(crate) async fn append(&mut self, drafts: &[Draft]) -> sqlx::Result<Vec<Published>> {
        let mut published: Vec<_> =
            drafts.iter().map(|draft| Published { id: draft.id, repeated: false }).collect();
        let per_statement = STATEMENT_BYTES / drafts.iter().map(Draft::size).max().unwrap_or(1);
        for (drafts, published) in drafts.chunks(per_statement).zip(published.chunks_mut(per_statement)) {
            if drafts.iter().any(|draft| draft.idempotency_key.is_some() || draft.is_delayed()) {
                self.append_with_options(drafts, published).await?;
            } else {
                self.insert(drafts).await?;
            }
        }
        Ok(published)
    }

    async fn insert(&mut self, drafts: &[Draft]) -> sqlx::Result<()> {
        if let [draft] = drafts {
            return self
                .query(
                    "INSERT INTO omnibox.log (event_id, occurred_at, topic, event_type, version, key, headers, payload)
                     VALUES ($1, coalesce($2, {now}), $3, $4, $5, $6, {json $7}, {json $8})",
                )
                .bind(draft.id)
                .bind(draft.occurred_at)
                .bind(&*draft.topic)
                .bind(&*draft.event_type)
                .bind(draft.version.cast_signed())
                .bind(draft.key.as_deref())
                .bind(draft.stored_headers())
                .bind(draft.payload.as_deref())
                .run()
                .await;
        }
        let insert =
            "INSERT INTO omnibox.log (event_id, occurred_at, topic, event_type, version, key, headers, payload)
             SELECT id, coalesce(occurred_at, {now}), topic, event_type, version, key, {json headers}, {json payload}
             FROM {rows id=$1 occurred_at=$2 topic=$3 event_type=$4 version=$5 key=$6 headers=$7 payload=$8}";
        self.over(insert, &Vec::from_iter(drafts)).run().await
    }

    async fn append_with_options(
        &mut self,
        drafts: &[Draft],
        published: &mut [Published],
    ) -> sqlx::Result<()> {
        let mut first_with_key = HashMap::new();
        let mut first_of = |(index, draft): (usize, &Draft)| match draft.idempotency_key {
            Some(_) => {
                *first_with_key.entry((&drafts[index].topic, &drafts[index].idempotency_key)).or_insert(index)
            }
            None => index,
        };
        let firsts: Vec<usize> = drafts.iter().enumerate().map(&mut first_of).collect();

        let call = Uuid::new_v4();
        let mut open: Vec<usize> = (0..drafts.len()).filter(|&index| firsts[index] == index).collect();
        // It goes round again only for a key that is pruned between the two statements.
        while !open.is_empty() {
            let taken = self.take_in(&Vec::from_iter(open.iter().map(|&index| &drafts[index])), call).await?;
            open.retain(|&index| drafts[index].idempotency_key.is_some());
            if taken == open.len() {
                break;
            }
            let owners = self.owners(drafts, &open, call).await?;
            owners.iter().for_each(|(&index, &owner)| published[index] = owner);
            open.retain(|index| !owners.contains_key(index));
        }
        for (index, first) in firsts.into_iter().enumerate().filter(|(index, first)| index != first) {
            published[index] = Published { repeated: true, ..published[first] };
        }
        Ok(())
    }

    /// Writes events with their keys in one statement, so that a call that is dropped leaves no key without
    /// its event. Returns how many keys it is known to have taken; SQLite does not say.
    async fn take_in(&mut self, drafts: &[&Draft], call: Uuid) -> sqlx::Result<usize> {
        let template = if self.dialect() == Dialect::Postgres { TAKE_IN_POSTGRES } else { TAKE_IN_SQLITE };
        self.over(template, drafts)
            .column(drafts.iter().map(|draft| draft.deliver_at))
            .column(drafts.iter().map(|draft| draft.delay.map(|delay| delay.as_secs_f64())))
            .column(drafts.iter().map(|draft| draft.idempotency_key.as_deref()))
            .column(0..drafts.len() as i64)
            .bind(call)
            .count()
            .await
    }

    /// The events that own these drafts' keys. Only a statement of its own sees a writer that was waited for.
    async fn owners(
        &mut self,
        drafts: &[Draft],
        indexes: &[usize],
        call: Uuid,
    ) -> sqlx::Result<HashMap<usize, Published>> {
        let owners = self
            .query(
                "SELECT n, event_id, taken_by FROM {rows n=$1 topic=$2 key=$3}
                 JOIN omnibox.idempotency_keys AS taken ON taken.topic = given.topic AND taken.key = given.key",
            )
            .column(indexes.iter().map(|&index| index as i64))
            .column(indexes.iter().map(|&index| &*drafts[index].topic))
            .column(indexes.iter().map(|&index| drafts[index].idempotency_key.as_deref()))
            .all(|row| {
                let repeated = row.get::<Option<Uuid>>(2)? != Some(call);
                Ok((row.get::<i64>(0)? as usize, Published { id: row.get(1)?, repeated }))
            });
        Ok(owners.await?.into_iter().collect())
    }

    /// A statement whose first eight columns are those of the log.
    fn over(&mut self, template: &str, drafts: &[&Draft]) -> Query<'_> {
        self.query(template)
            .column(drafts.iter().map(|draft| draft.id))
            .column(drafts.iter().map(|draft| draft.occurred_at))
            .column(drafts.iter().map(|draft| &*draft.topic))
            .column(drafts.iter().map(|draft| &*draft.event_type))
            .column(drafts.iter().map(|draft| draft.version.cast_signed()))
            .column(drafts.iter().map(|draft| draft.key.as_deref()))
            .column(drafts.iter().map(|draft| draft.stored_headers()))
            .column(drafts.iter().map(|draft| draft.payload.as_deref()))
    }
}

impl Draft {
    pub(crate) fn is_delayed(&self) -> bool {
        self.deliver_at.is_some() || self.delay.is_some()
    }

    /// Roughly the bytes that it adds to a statement.
    fn size(&self) -> usize {
        let texts = [&self.payload, &self.key, &self.idempotency_key].into_iter().flatten();
        512 + self.header_bytes() + texts.chain(self.metadata.values()).map(String::len).sum::<usize>()
    }

    /// Its metadata and headers, as one JSON object.
    fn stored_headers(&self) -> Option<String> {
        let own = self.headers.iter().map(|(name, value)| (name.as_str(), value));
        let state = self.trace_state.as_ref().map(|state| (TRACESTATE, state));
        let all: BTreeMap<_, _> =
            own.chain(state).chain(self.metadata.iter().map(|(&name, value)| (name, value))).collect();
        (!all.is_empty()).then(|| serde_json::json!(all).to_string())
    }
}
