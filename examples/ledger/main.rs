//! A service that books the payments on topic `payments`, and announces each entry on topic `ledger`.
//!
//! ```sh
//! DATABASE_URL=postgres://localhost/ledger KAFKA_BROKERS=localhost:9092 cargo run --example ledger
//! ```
//!
//! Create both topics first, unless the broker does that itself. Run as many replicas as you like. With
//! `LISTEN=127.0.0.1:9464` it serves `/livez`, `/readyz` and `/metrics`. It takes the `OMNIBOX_*` settings.

#[path = "../common/mod.rs"]
mod common;
mod entries;
mod events;
mod handlers;
mod probes;

use anyhow::Context as _;
use omnibox::{Omnibox, Settings};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    common::log_to_stderr();
    let brokers = std::env::var("KAFKA_BROKERS").context("set KAFKA_BROKERS to a list of host:port")?;
    let pool = common::database(entries::CREATE_TABLE).await?;

    let settings = Settings::from_env()?;
    let service = settings
        .apply(Omnibox::builder(pool, settings.kafka_at(brokers)))
        .migrate()
        .relay()
        .consume(settings.group("ledger"), handlers::handlers(), ())
        .build()
        .await?;

    if let Ok(address) = std::env::var("LISTEN") {
        probes::serve(&address, service.health()).await?;
    }

    let (stats, stop) = (service.stats(), omnibox::shutdown_signal()?);
    tracing::info!("the ledger is open");
    service.run_until(stop).await?;
    tracing::info!(booked = stats.handled(), duplicates = stats.duplicates(), "the ledger is closed");
    Ok(())
}
