//! The whole path in one process, with no server: `cargo run --example quickstart`.

use anyhow::ensure;
use omnibox::{Draft, Event, EventSchema, HandlerResult, Kafka, Omnibox, event_handler};
use rdkafka::mocking::MockCluster;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::{
    SqlitePool, SqliteTransaction,
    sqlite::{SqliteConnectOptions, SqliteJournalMode},
};
use tokio::time::{Duration, interval, timeout};
use uuid::Uuid;

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(topic = "orders", event_type = "order.placed", version = 1)]
struct OrderPlacedV1 {
    #[event(key)]
    order: String,
    cents: i64,
}

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(topic = "orders", event_type = "order.placed", version = 2, migrates_from = OrderPlacedV1)]
struct OrderPlaced {
    #[event(key)]
    order: String,
    amount: i64,
    currency: String,
}

impl From<OrderPlacedV1> for OrderPlaced {
    fn from(old: OrderPlacedV1) -> Self {
        Self { order: old.order, amount: old.cents, currency: "USD".into() }
    }
}

omnibox::handlers!(database = sqlx::Sqlite);

#[event_handler(topic = "orders", event_type = "order.placed", version = 2)]
async fn open_invoice(placed: Event<OrderPlaced>, tx: &mut SqliteTransaction<'_>) -> HandlerResult {
    println!("handling    {}: {} {}", placed.order, placed.amount, placed.currency);
    sqlx::query("INSERT INTO invoices VALUES ($1, $2, $3)")
        .bind(&placed.order)
        .bind(placed.amount)
        .bind(&placed.currency)
        .execute(&mut **tx)
        .await?;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let file = SqliteConnectOptions::new().filename(folder.path().join("shop.db")).create_if_missing(true);
    let pool = SqlitePool::connect_with(file.journal_mode(SqliteJournalMode::Wal)).await?;
    sqlx::query("CREATE TABLE invoices (order_name TEXT, amount INTEGER, currency TEXT)")
        .execute(&pool)
        .await?;

    // librdkafka's own broker, which speaks the Kafka protocol on loopback.
    let broker = MockCluster::new(1)?;
    broker.create_topic("orders", 1, 1)?;

    let service = Omnibox::builder(pool.clone(), Kafka::new(broker.bootstrap_servers()))
        .migrate()
        .relay()
        .consume("billing", handlers(), ())
        .build()
        .await?;
    let (outbox, stats) = (service.outbox(), service.stats());

    let mut tx = pool.begin().await?;
    outbox
        .publish(&mut tx, &OrderPlaced { order: "lamp".into(), amount: 900, currency: "EUR".into() })
        .await?;
    tx.rollback().await?;
    println!("rolled back lamp");

    let mut tx = pool.begin().await?;
    let desk = Draft::new(&OrderPlaced { order: "desk".into(), amount: 25_000, currency: "EUR".into() })?;
    let desk = desk.id(Uuid::now_v7());
    outbox.publish_all(&mut tx, [desk.clone(), desk]).await?;
    outbox.publish(&mut tx, &OrderPlacedV1 { order: "chair".into(), cents: 8000 }).await?;
    tx.commit().await?;
    println!("committed   desk twice under one id, and chair as version 1");

    println!("joining the consumer group…");
    let all_seen = async {
        let mut tick = interval(Duration::from_millis(10));
        while stats.handled() + stats.duplicates() < 3 {
            tick.tick().await;
        }
    };
    service.run_until(timeout(Duration::from_secs(60), all_seen)).await?;

    let invoices: Vec<(String, i64, String)> =
        sqlx::query_as("SELECT * FROM invoices ORDER BY 1").fetch_all(&pool).await?;
    let expected = [("chair".into(), 8000, "USD".into()), ("desk".into(), 25_000, "EUR".into())];
    ensure!(invoices == expected, "wrong invoices: {invoices:?}");
    ensure!((stats.relayed(), stats.duplicates()) == (3, 1), "wrong counts: {stats:?}");
    println!("ok: lamp never left, desk was applied once, and chair was migrated to version 2");
    Ok(())
}
