//! The start and end of a process, which are the same in every service and have nothing to do with omnibox.

use std::{env, io::IsTerminal as _};

use anyhow::Context as _;
use sqlx::{Connection as _, PgConnection, PgPool};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

pub(crate) fn log_to_stderr() {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into()))
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();
}

/// Connects to `DATABASE_URL` and creates the service's own tables. A real service has migrations for that.
pub(crate) async fn database(create_tables: &'static str) -> anyhow::Result<PgPool> {
    let url = env::var("DATABASE_URL").context("set DATABASE_URL to a PostgreSQL URL")?;
    // A connection of its own says at once why it fails, where a pool would only time out.
    let mut connection = PgConnection::connect(&url).await.context("cannot connect to PostgreSQL")?;
    let mut tx = connection.begin().await?;
    // `IF NOT EXISTS` is not safe from several replicas at once, so they take turns.
    sqlx::raw_sql("SELECT pg_advisory_xact_lock(hashtext('create_tables'))").execute(&mut *tx).await?;
    sqlx::raw_sql(create_tables).execute(&mut *tx).await.context("cannot create the service's tables")?;
    tx.commit().await?;
    connection.close().await?;
    Ok(PgPool::connect(&url).await?)
}

/// Ends at Ctrl-C, or at the SIGTERM that a supervisor sends.
pub(crate) fn stop_requested() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        tracing::info!("stopping");
    })
}
