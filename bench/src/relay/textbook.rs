//! The usual polling relay: lock a batch, send it, wait, update its status, commit.

use anyhow::Result;
use futures_util::TryStreamExt;
use omnibox::EventSchema;
use sqlx::{Connection, PgConnection, Row};
use uuid::Uuid;

use crate::{
    case::Case,
    harness::{Counter, Database, Rate, Server, Span, Template, time_task},
    producer::{Producer, Record, SHORT_LINGER},
    workload::{Order, TOPIC},
};

const TABLE: &str = "
    CREATE TABLE outbox (
        id bigserial PRIMARY KEY,
        event_id uuid NOT NULL,
        occurred_at timestamptz NOT NULL DEFAULT now(),
        status text NOT NULL DEFAULT 'pending',
        topic text NOT NULL,
        event_type text NOT NULL,
        key text NOT NULL,
        payload text NOT NULL
    );
    CREATE INDEX outbox_pending ON outbox (id) WHERE status = 'pending'";
const FILL: &str = "
    INSERT INTO outbox (topic, event_type, event_id, key, payload) SELECT $1, $2, * FROM unnest($3, $4, $5)";
const CLAIM: &str = "
    SELECT id, event_id, occurred_at, key, payload FROM outbox
    WHERE status = 'pending' ORDER BY id LIMIT 1000 FOR UPDATE SKIP LOCKED";
const FINISH: &str = "UPDATE outbox SET status = 'sent' WHERE id = ANY($1)";

pub(super) fn table<'a>(server: &'a Server, case: &'a Case) -> Template<'a> {
    let fill = async |database: &Database| {
        for batch in case.orders().chunks(case.per_statement()) {
            sqlx::query(FILL)
                .bind(TOPIC)
                .bind(Order::EVENT_TYPE)
                .bind(Vec::from_iter(batch.iter().map(|_| Uuid::now_v7())))
                .bind(Vec::from_iter(batch.iter().map(|order| &*order.key)))
                .bind(Vec::from_iter(batch.iter().map(Order::json)))
                .execute(&database.pool)
                .await?;
        }
        Ok(())
    };
    server.template(&[TABLE], fill)
}

pub(super) async fn drain(database: &Database, brokers: String, case: &Case) -> Result<Rate> {
    let connection = database.connect().await?;
    time_task(Span::middle(case.count), |done| relay(connection, brokers, done)).await
}

async fn relay(mut connection: PgConnection, brokers: String, done: Counter) -> Result<()> {
    let (producer, mut ids) = (Producer::new(&brokers, SHORT_LINGER, Counter::default())?, Vec::<i64>::new());
    loop {
        let mut tx = connection.begin().await?;
        let mut rows = sqlx::query(CLAIM).fetch(&mut *tx);
        while let Some(row) = rows.try_next().await? {
            ids.push(row.get(0));
            producer.send(Record {
                id: row.get(1),
                occurred_at: row.get(2),
                key: row.get(3),
                value: row.get(4),
            })?;
        }
        drop(rows);
        if ids.is_empty() {
            return Ok(());
        }
        producer.flush().await;
        sqlx::query(FINISH).bind(&ids).execute(&mut *tx).await?;
        tx.commit().await?;
        done.add(ids.len() as u64);
        ids.clear();
    }
}
