//! Writing events, in a transaction that is the caller's.

use std::collections::BTreeMap;

use tokio::sync::Notify;
use uuid::Uuid;

use crate::{
    Draft,
    schema::header::TRACESTATE,
    store::{
        AnyTransaction, Database, Schema, Tx,
        database::{AnyConnection, Dialect, each_driver},
        query::{Query, Row},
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
    () => {
        "SELECT id, coalesce(occurred_at, {now}) AS occurred_at, topic, event_type, version, key,
            {json headers} AS headers, {json payload} AS payload,
            coalesce(deliver_at, {now+ delay}) AS due_at, idempotency_key, tenant, n
         FROM {rows id=$1 occurred_at=$2 topic=$3 event_type=$4 version=$5 key=$6 headers=$7 payload=$8 \
            deliver_at=$9 delay=$10 idempotency_key=$11 tenant=$12 n=$13}"
    };
}

/// Keys are taken in one order, so that two calls that share several cannot deadlock.
const TAKE_IN_POSTGRES: &str = concat!(
    "WITH events AS (",
    select_given!(),
    "), keyed AS (
        SELECT n, omnibox.take_key(topic, idempotency_key, tenant, id, greatest({now}, due_at)) AS first_id
        FROM events WHERE idempotency_key IS NOT NULL ORDER BY topic, idempotency_key, n
     ), repeats AS (
        SELECT * FROM keyed WHERE first_id IS NOT NULL
     ), fresh AS (
        SELECT * FROM events WHERE n NOT IN (SELECT n FROM repeats)
     ), at_once AS (
        INSERT INTO omnibox.log (event_id, occurred_at, topic, event_type, version, key, headers, payload)
        SELECT id, occurred_at, topic, event_type, version, key, headers, payload FROM fresh
        WHERE due_at IS NULL ORDER BY n
     ), later AS (
        INSERT INTO omnibox.delayed (due_at, event_id, occurred_at, topic, event_type, version, key, headers, payload)
        SELECT due_at, id, occurred_at, topic, event_type, version, key, headers, payload FROM fresh
        WHERE due_at IS NOT NULL ORDER BY n
     ) SELECT n, first_id AS event_id FROM repeats"
);
const TAKE_IN_SQLITE: &str = concat!("INSERT INTO omnibox.drafts ", select_given!());

impl AnyTransaction<'_> {
    /// That of its [`Writer`], also within a savepoint.
    pub(crate) fn address(&self) -> usize {
        each_driver!(AnyTransaction, self, |tx| std::ptr::from_ref(&**tx).addr())
    }
}

impl<'a> Writer<'a> {
    pub(crate) fn new<DB: Database>(connection: &'a mut DB::Connection, schema: &'a Schema) -> Self {
        Self { connection: DB::erase_connection(connection), schema }
    }

    pub(crate) fn schema(&self) -> &Schema {
        self.schema
    }

    /// Tells its connection from any other that is in use.
    pub(crate) fn address(&self) -> usize {
        each_driver!(AnyConnection, &self.connection, |inner| std::ptr::from_ref(&**inner).addr())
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

    /// Whether the database also has the `other` schema, and no relay has ever read ours.
    pub(crate) async fn is_unread_beside(&mut self, other: &Schema) -> sqlx::Result<bool> {
        // A failure would abort the caller's transaction, and its role may have no right but to publish.
        let is_there = self.query(match self.dialect() {
            Dialect::Postgres => {
                "SELECT 1 FROM pg_class JOIN pg_namespace AS schema ON schema.oid = relnamespace
                 WHERE nspname = $1 AND relname = 'relays' AND has_table_privilege('omnibox.relays', 'SELECT')"
            }
            Dialect::Sqlite => "SELECT 1 FROM sqlite_schema WHERE name = $1 || '_relays'",
        });
        Ok(is_there.bind(other.name()).count().await? > 0
            && self.query("SELECT 1 FROM omnibox.relays LIMIT 1").count().await? == 0)
    }

    /// Writes drafts that have passed their checks, in order, and says what became of each.
    pub(crate) async fn append(&mut self, drafts: &[Draft]) -> sqlx::Result<Vec<Published>> {
        let mut published: Vec<_> =
            drafts.iter().map(|draft| Published { id: draft.id, repeated: false }).collect();
        let per_statement = STATEMENT_BYTES / drafts.iter().map(Draft::size).max().unwrap_or(1);
        for (drafts, published) in drafts.chunks(per_statement).zip(published.chunks_mut(per_statement)) {
            if drafts.iter().any(|draft| draft.idempotency_key.is_some() || draft.is_delayed()) {
                for (index, id) in self.take_in(drafts).await? {
                    published[index] = Published { id, repeated: true };
                }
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
        self.over(insert, drafts).run().await
    }

    /// Writes events with their keys in one statement, so that a call that is dropped leaves no key without
    /// its event. Returns the index of each repeat, with the id of its first event.
    async fn take_in(&mut self, drafts: &[Draft]) -> sqlx::Result<Vec<(usize, Uuid)>> {
        let is_postgres = self.dialect() == Dialect::Postgres;
        let keys = || drafts.iter().map(|draft| draft.idempotency_key.as_deref());
        let (tenants, indexes) = (|| drafts.iter().map(Draft::key_tenant), || 0..drafts.len() as i64);
        let read = |row: &Row| Ok((row.get::<i64>("n")? as usize, row.get("event_id")?));
        let query = self
            .over(if is_postgres { TAKE_IN_POSTGRES } else { TAKE_IN_SQLITE }, drafts)
            .column(drafts.iter().map(|draft| draft.deliver_at))
            .column(drafts.iter().map(|draft| draft.delay.map(|delay| delay.as_secs_f64())))
            .column(keys())
            .column(tenants());
        if is_postgres {
            return query.column(indexes()).all(read).await;
        }
        // A trigger returns nothing, so each draft leaves a number of its own with the key that it takes.
        let takers = Vec::from_iter(drafts.iter().map(|_| Uuid::new_v4()));
        query.column(takers.iter().copied()).run().await?;
        self.query(
            "SELECT $1 AS n, event_id FROM (
                SELECT event_id, taken_by FROM omnibox.idempotency_keys
                WHERE topic IN ($2, $2 || ' ' || $4) AND key = $3 AND ($4 IS NULL OR per_tenant IS NOT TRUE) LIMIT 1
             ) WHERE taken_by IS NOT $5",
        )
        .column(indexes())
        .column(drafts.iter().map(|draft| &*draft.topic))
        .column(keys())
        .column(tenants())
        .column(takers)
        .all(read)
        .await
    }

    /// A statement whose first eight columns are those of the log.
    fn over(&mut self, template: &str, drafts: &[Draft]) -> Query<'_> {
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
