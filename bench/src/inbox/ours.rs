//! omnibox's inbox.

use std::time::Duration;

use anyhow::{Result, ensure};
use omnibox::{
    Event, HandlerResult, Handlers, Kafka, Omnibox, Outbox, State, Stats, Transport, event_handler,
};
use sqlx::{PgPool, PgTransaction, Postgres};

use crate::{
    effects,
    harness::{Broker, Counter, Database, Rate, Span, reach, run_during, time_service},
    relay::bare,
    workload::Order,
};

omnibox::handlers!(name = pub(super) InTransaction, state = PgPool, database = Postgres);
omnibox::handlers!(name = pub(super) OnPool, state = PgPool, database = Postgres);
omnibox::handlers!(name = pub(super) InBatches, state = PgPool, database = Postgres);
omnibox::handlers!(name = OtherVersion, state = PgPool, database = Postgres);

#[event_handler(set = InTransaction, topic = "orders", event_type = "order.placed", version = 1)]
async fn in_transaction(order: Event<Order>, tx: &mut PgTransaction<'_>) -> HandlerResult {
    Ok(effects::insert(&mut **tx, &order).await?)
}

#[event_handler(set = OnPool, topic = "orders", event_type = "order.placed", version = 1)]
async fn on_pool(order: Event<Order>, State(pool): State<PgPool>) -> HandlerResult {
    Ok(effects::insert(&pool, &order).await?)
}

#[event_handler(set = InBatches, topic = "orders", event_type = "order.placed", version = 1)]
async fn in_batches(orders: Vec<Event<Order>>, tx: &mut PgTransaction<'_>) -> HandlerResult {
    let (numbers, keys): (Vec<_>, Vec<_>) =
        orders.iter().map(|order| (order.number, order.payload().key.as_str())).unzip();
    let insert = sqlx::query("INSERT INTO effects (number, key) SELECT * FROM unnest($1, $2)");
    Ok(insert.bind(numbers).bind(keys).execute(&mut **tx).await.map(drop)?)
}

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, omnibox::EventSchema)]
#[event(event_type = "order.placed", version = 2)]
struct Unrelated {}

#[event_handler(set = OtherVersion, topic = "orders", event_type = "order.placed", version = 2)]
async fn other_version(_: Event<Unrelated>) -> HandlerResult {
    Ok(())
}

type Set = Handlers<PgPool, Postgres>;

/// Handles messages that wait on the broker.
pub(super) async fn live(
    database: &Database,
    orders: &[Order],
    partitions: i32,
    handlers: Set,
) -> Result<Rate> {
    let broker = broker_with(orders, partitions).await?;
    time_service(
        service(database, &broker, handlers).await?,
        Stats::handled,
        Span::whole(orders.len() as u64),
    )
    .await
}

/// Handles events from the service's own log.
pub(super) async fn local(database: &Database, orders: &[Order]) -> Result<Rate> {
    let mut tx = database.pool.begin().await?;
    Outbox::new().publish_all(&mut tx, orders).await?;
    tx.commit().await?;
    let builder = Omnibox::builder(database.pool.clone(), Transport::local());
    let service = builder.consume("bench", InTransaction::handlers(), database.pool.clone()).build().await?;
    time_service(service, Stats::handled, Span::whole(orders.len() as u64)).await
}

/// Has the messages stored as waiting, by a service that does not know their version.
pub(super) async fn store(database: &Database, orders: &[Order], partitions: i32) -> Result<()> {
    let broker = broker_with(orders, partitions).await?;
    let service = service(database, &broker, OtherVersion::handlers()).await?;
    let stored = async || Ok(database.count("omnibox.messages", "id").await?.0);
    run_during(service, reach(stored, orders.len() as u64, Duration::from_millis(200))).await.map(drop)
}

/// Handles what [`store`] left.
pub(super) async fn drain(database: &Database, orders: &[Order], partitions: i32) -> Result<Rate> {
    let broker = Broker::start(partitions)?;
    let service = service(database, &broker, InTransaction::handlers()).await?;
    time_service(service, Stats::handled, Span::whole(orders.len() as u64)).await
}

async fn service(database: &Database, broker: &Broker, handlers: Set) -> Result<Omnibox> {
    let builder = Omnibox::builder(database.pool.clone(), Kafka::new(broker.address()));
    Ok(builder.consume("bench", handlers, database.pool.clone()).build().await?)
}

async fn broker_with(orders: &[Order], partitions: i32) -> Result<Broker> {
    let broker = Broker::start(partitions)?;
    bare::send(&broker, orders, 1, Counter::default()).await?;
    let dropped = broker.check_received(orders.len() as u64)?;
    ensure!(dropped == 0, "the mock broker keeps 5 MiB a partition: lower --messages, or raise --partitions");
    Ok(broker)
}
