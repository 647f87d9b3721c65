//! The start of a process, which is the same in every service and has nothing to do with omnibox.

mod tables;

use std::{env, io::IsTerminal as _};

use anyhow::Context as _;
use sqlx::{Connection as _, PgConnection, PgPool};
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
    tables::create(&mut connection, create_tables).await.context("cannot create the service's tables")?;
    connection.close().await?;
    Ok(PgPool::connect(&url).await?)
}
