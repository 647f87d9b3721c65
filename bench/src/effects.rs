//! The one INSERT that a handler, or a business transaction, makes.

use anyhow::Result;
use sqlx::PgExecutor;

use crate::{harness::Database, workload::Order};

pub(crate) const TABLE: &str =
    "CREATE TABLE effects (id bigserial PRIMARY KEY, number bigint NOT NULL, key text NOT NULL)";
pub(crate) const INSERT: &str = "INSERT INTO effects (number, key) VALUES ($1, $2)";

pub(crate) async fn insert(executor: impl PgExecutor<'_>, order: &Order) -> sqlx::Result<()> {
    sqlx::query(INSERT).bind(order.number).bind(&order.key).execute(executor).await.map(drop)
}

pub(crate) async fn check(database: &Database, expected: u64) -> Result<()> {
    database.check_each_once("effects", "number", expected).await
}
