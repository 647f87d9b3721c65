//! The check that no event was lost or repeated, in either kind of database.

use anyhow::{Result, ensure};
use sqlx::AssertSqlSafe;

/// Fails unless `table` has this many rows, which all differ in `column`.
pub(crate) async fn check_each_once(
    table: &str,
    column: &str,
    expected: u64,
    fetch: impl AsyncFnOnce(AssertSqlSafe<String>) -> sqlx::Result<(i64, i64)>,
) -> Result<()> {
    let (rows, distinct) =
        fetch(AssertSqlSafe(format!("SELECT count(*), count(DISTINCT {column}) FROM {table}"))).await?;
    ensure!(
        rows == expected.cast_signed() && distinct == rows,
        "{table} has {rows} rows for {distinct} events, and should have one for each of {expected}"
    );
    Ok(())
}
