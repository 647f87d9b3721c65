//! The usual polling relay: lock a batch, send it, wait, update its status, commit.

use anyhow::Result;
use futures_util::TryStreamExt;
use omnibox::EventSchema;
use sqlx::{Connection, PgConnection, Row};
use uuid::Uuid;

use super::batches;
use crate::{
    harness::{Counter, Database, Rate, Server, Span, Template, time_task},
    producer::{Producer, Record},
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

/// Each batch waits out the linger once.
const TUNING: &[(&str, &str)] = &[("linger.ms", "1")];

pub(super) async fn table(server: &Server, orders: &[Order]) -> Result<Template> {
    let fill = async |database: &Database| {
        for batch in batches(orders) {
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
    server.template(&[TABLE], fill).await
}

pub(super) async fn drain(database: &Database, brokers: String, events: u64) -> Result<Rate> {
    let connection = database.connect().await?;
    time_task(Span::middle(events), |done| relay(connection, brokers, done)).await
}

async fn relay(mut connection: PgConnection, brokers: String, done: Counter) -> Result<()> {
    let (mut producer, mut ids) = (Producer::new(&brokers, TUNING, Counter::default())?, Vec::<i64>::new());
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
