//! A service that books the payments on topic `payments`, and announces each entry on topic `ledger`.
//!
//! ```sh
//! scripts/with-postgres scripts/with-kafka cargo run --example ledger -- --demo    # three payments, on throwaway servers
//! DATABASE_URL=postgres://localhost/ledger KAFKA_BROKERS=localhost:9092 cargo run --example ledger
//! ```
//!
//! It creates both topics if they are missing. Run as many replicas as you like. With
//! `LISTEN=127.0.0.1:9464` it serves `/livez`, `/readyz` and `/metrics`. It takes the `OMNIBOX_*` settings.

#[path = "../common/mod.rs"]
mod common;
mod demo;
mod entries;
mod events;
mod handlers;
mod probes;

use anyhow::Context as _;
use omnibox::{Omnibox, Settings, Topic};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    common::log_to_stderr();
    let brokers = std::env::var("KAFKA_BROKERS").context("set KAFKA_BROKERS to a list of host:port")?;
    let pool = common::database(entries::CREATE_TABLE).await?;

    let settings = Settings::from_env()?;
    let service = settings
        .apply(Omnibox::builder(pool.clone(), settings.kafka_at(brokers)))
        .migrate()
        .topic(Topic::new("payments").partitions(6))
        .topic(Topic::new("ledger").partitions(6))
        .relay()
        .consume(settings.group("ledger"), handlers::handlers(), ())
        .build()
        .await?;

    if std::env::args().any(|argument| argument == "--demo") {
        return demo::run(service, &pool).await;
    }
    if let Ok(address) = std::env::var("LISTEN") {
        probes::serve(&address, service.health()).await?;
    }

    let (stats, stop) = (service.stats(), omnibox::shutdown_signal()?);
    tracing::info!("the ledger is open");
    service.run_until(stop).await?;
    tracing::info!(booked = stats.handled(), duplicates = stats.duplicates(), "the ledger is closed");
    Ok(())
}
