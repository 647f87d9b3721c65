//! The ceiling for batches: full ones from memory, with one INSERT of marks beside the handler's. No Kafka, no JSON.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::try_join_all;
use sqlx::{Connection, PgConnection};
use tokio::task::JoinSet;

use super::pgbench::CLIENTS;
use crate::{
    case::Case,
    effects,
    harness::{Counter, Database, Rate, Span, time_task},
    workload::Order,
};

const BATCH: usize = 1_000;
const MARK: &str = "INSERT INTO marks SELECT 0, 1, unnest($1)";

pub(super) async fn run(database: &Database, case: &Case) -> Result<Rate> {
    let orders: Arc<[Order]> = case.orders().to_vec().into();
    let connections = try_join_all((0..CLIENTS).map(|_| database.connect())).await?;
    time_task(Span::whole(case.count), |done| async move {
        let taken = Counter::default();
        let start = |connection| client(connection, orders.clone(), taken.clone(), done.clone());
        JoinSet::from_iter(connections.into_iter().map(start)).join_all().await.into_iter().collect()
    })
    .await
}

async fn client(
    mut connection: PgConnection,
    orders: Arc<[Order]>,
    taken: Counter,
    done: Counter,
) -> Result<()> {
    while let Some(batch) = orders.chunks(BATCH).nth(taken.add(1) as usize - 1) {
        let ids = Vec::from_iter(batch.iter().map(|order| uuid::Uuid::from_u128(order.number as u128)));
        let (numbers, keys) = effects::columns(batch.iter());
        let mut tx = connection.begin().await?;
        sqlx::query(MARK).bind(ids).execute(&mut *tx).await?;
        sqlx::query(effects::INSERT_ALL).bind(numbers).bind(keys).execute(&mut *tx).await?;
        tx.commit().await?;
        done.add(batch.len() as u64);
    }
    Ok(())
}
