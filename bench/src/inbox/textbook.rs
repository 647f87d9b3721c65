//! The usual inbox: one task, and a transaction that stores the message and runs its handler. No Kafka.

use anyhow::Result;
use omnibox::EventSchema;
use sqlx::Connection;
use uuid::Uuid;

use crate::{
    case::Case,
    effects,
    harness::{Database, Rate, Span, time_task},
    workload::Order,
};

pub(super) const TABLE: &str = "
    CREATE TABLE inbox (
        id uuid PRIMARY KEY,
        received_at timestamptz NOT NULL DEFAULT now(),
        event_type text NOT NULL,
        payload text NOT NULL
    )";
const RECEIVE: &str =
    "INSERT INTO inbox (id, event_type, payload) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";

pub(super) async fn run(database: &Database, case: &Case) -> Result<Rate> {
    let messages: Vec<_> = case.orders().iter().map(|order| (Uuid::now_v7(), order.json())).collect();
    let mut connection = database.connect().await?;
    time_task(Span::whole(case.count), |done| async move {
        for (id, payload) in &messages {
            let mut tx = connection.begin().await?;
            let receive = sqlx::query(RECEIVE).bind(id).bind(Order::EVENT_TYPE).bind(payload);
            if receive.execute(&mut *tx).await?.rows_affected() == 1 {
                effects::insert(&mut *tx, &serde_json::from_str(payload)?).await?;
            }
            tx.commit().await?;
            done.add(1);
        }
        Ok(())
    })
    .await
}
