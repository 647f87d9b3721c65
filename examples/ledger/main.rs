//! A service that books the payments on topic `payments`, and announces each entry on topic `ledger`.
//!
//! ```sh
//! DATABASE_URL=postgres://localhost/ledger KAFKA_BROKERS=localhost:9092 cargo run --example ledger
//! ```
//!
//! Create both topics first, unless the broker does that itself. Run as many replicas as you like.

#[path = "../common/mod.rs"]
mod common;
mod entries;
mod events;
mod handlers;

use anyhow::Context as _;
use omnibox::{Kafka, Omnibox};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    common::log_to_stderr();
    let brokers = std::env::var("KAFKA_BROKERS").context("set KAFKA_BROKERS to a list of host:port")?;
    let pool = common::database(entries::CREATE_TABLE).await?;

    let service = Omnibox::builder(pool, Kafka::new(brokers))
        .migrate()
        .relay()
        .consume("ledger", handlers::handlers(), ())
        .build()
        .await?;

    let (stats, stop) = (service.stats(), omnibox::shutdown_signal()?);
    tracing::info!("the ledger is open");
    service.run_until(stop).await?;
    tracing::info!(booked = stats.handled(), duplicates = stats.duplicates(), "the ledger is closed");
    Ok(())
}
