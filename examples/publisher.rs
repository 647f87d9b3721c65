//! A relay that posts one topic to a webhook that starts out down: `cargo run --example publisher`.

use std::sync::{Arc, Mutex};

use anyhow::ensure;
use omnibox::{
    Draft, HandlerResult, Omnibox, Record, Relay, ResultExt as _, Transport, async_trait,
    transport::Publisher,
};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePool};

/// Stands in for an HTTP client and the service behind it.
#[derive(Default)]
struct Endpoint {
    requests: usize,
    bodies: Vec<String>,
}

impl Endpoint {
    fn post(&mut self, body: &str) -> std::io::Result<()> {
        self.requests += 1;
        if self.requests <= 2 {
            return Err(std::io::ErrorKind::ConnectionRefused.into());
        }
        self.bodies.push(body.into());
        Ok(())
    }
}

#[derive(Default)]
struct Webhook(Mutex<Endpoint>);

#[async_trait]
impl Publisher for Webhook {
    async fn publish(&self, record: &Record) -> HandlerResult {
        // No retry can mend the record, and no outage is its fault.
        let body = str::from_utf8(record.value().unwrap_or_default()).permanent()?;
        self.0.lock().unwrap().post(body).transient()?;
        println!("posted {body}");
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let options = SqliteConnectOptions::new().filename(folder.path().join("shop.db"));
    let pool = SqlitePool::connect_with(options.create_if_missing(true).journal_mode(SqliteJournalMode::Wal))
        .await?;

    let webhook = Arc::new(Webhook::default());
    let mut service = Omnibox::builder(pool.clone(), Transport::from_publisher(webhook.clone()))
        .migrate()
        .relay_with(Relay::new("webhook").topics(["orders"]))
        .build()
        .await?;

    let mut tx = pool.begin().await?;
    for (topic, text) in [("orders", "placed"), ("audit", "signed in"), ("orders", "paid")] {
        service.outbox().publish(&mut tx, Draft::json(topic, "note", 1, &text)?.key("order-1")).await?;
    }
    tx.commit().await?;

    let cycle = service.run_once().await?;
    ensure!(cycle.complete && cycle.relayed == 2, "{cycle:?}");
    ensure!(webhook.0.lock().unwrap().bodies == [r#""placed""#, r#""paid""#], "the wrong events came");
    println!("ok: both events arrived in order, after the outage");
    Ok(())
}
