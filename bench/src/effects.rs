//! The one INSERT that a handler, or a business transaction, makes.

use anyhow::Result;
use sqlx::PgExecutor;

use crate::{harness::Database, workload::Order};

pub(crate) const TABLE: &str =
    "CREATE TABLE effects (id bigserial PRIMARY KEY, number bigint NOT NULL, key text NOT NULL)";
pub(crate) const INSERT: &str = "INSERT INTO effects (number, key) VALUES ($1, $2)";

/// The same for a batch, as one statement.
pub(crate) const INSERT_ALL: &str = "INSERT INTO effects (number, key) SELECT * FROM unnest($1, $2)";

/// The arguments of [`INSERT_ALL`].
pub(crate) fn columns<'a>(orders: impl Iterator<Item = &'a Order>) -> (Vec<i64>, Vec<&'a str>) {
    orders.map(|order| (order.number, order.key.as_str())).unzip()
}

pub(crate) async fn insert(executor: impl PgExecutor<'_>, order: &Order) -> sqlx::Result<()> {
    sqlx::query(INSERT).bind(order.number).bind(&order.key).execute(executor).await.map(drop)
}

/// Awaits a run, and fails unless it left one row for each event.
pub(crate) async fn checked<T>(
    database: &Database,
    events: u64,
    run: impl Future<Output = Result<T>>,
) -> Result<T> {
    let figures = run.await?;
    database.check_each_once("effects", "number", events).await?;
    Ok(figures)
}
