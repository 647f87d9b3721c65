//! Creates a service's own tables.

use sqlx::{Connection as _, PgConnection};

/// `IF NOT EXISTS` is not safe from several replicas at once, so they take turns.
pub(crate) async fn create(connection: &mut PgConnection, statements: &'static str) -> sqlx::Result<()> {
    let mut tx = connection.begin().await?;
    sqlx::raw_sql("SELECT pg_advisory_xact_lock(hashtext('create_tables'))").execute(&mut *tx).await?;
    sqlx::raw_sql(statements).execute(&mut *tx).await?;
    tx.commit().await
}
