//! A service that books the payments on topic `payments`, and announces each entry on topic `ledger`.
//!
//! ```sh
//! DATABASE_URL=postgres://localhost/ledger KAFKA_BROKERS=localhost:9092 cargo run --example ledger
//! ```
//!
//! Create both topics first, unless the broker does that itself. Run as many replicas as you like.

mod entries;
mod events;
mod handlers;

use std::{env, io::IsTerminal as _};

use anyhow::Context as _;
use omnibox::{Kafka, Omnibox};
use sqlx::{Connection as _, PgConnection, PgPool};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into()))
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();
    let database_url = env::var("DATABASE_URL").context("set DATABASE_URL to a PostgreSQL URL")?;
    let brokers = env::var("KAFKA_BROKERS").context("set KAFKA_BROKERS to a list of host:port")?;

    // A connection of its own says at once why it fails, where a pool would only time out.
    let mut connection =
        PgConnection::connect(&database_url).await.context("cannot connect to PostgreSQL")?;
    entries::create_table(&mut connection).await.context("cannot create the ledger's table")?;
    connection.close().await?;

    let service = Omnibox::builder(PgPool::connect(&database_url).await?, Kafka::new(brokers))
        .migrate()
        .relay()
        .consume("ledger", handlers::handlers(), ())
        .build()
        .await?;

    let (stats, stop) = (service.stats(), stop_requested()?);
    tracing::info!("the ledger is open");
    service.run_until(stop).await?;
    tracing::info!(booked = stats.handled(), duplicates = stats.duplicates(), "the ledger is closed");
    Ok(())
}

/// Ends at Ctrl-C, or at the SIGTERM that a supervisor sends.
fn stop_requested() -> std::io::Result<impl Future> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
