//! One omnibox service that publishes and handles, on one pool.

use anyhow::Result;
use omnibox::{Builder, Event, HandlerResult, Kafka, Omnibox, State, Transport, event_handler};
use sqlx::{PgTransaction, Postgres};

use super::Timeline;
use crate::{
    effects,
    harness::{Broker, Database, run_during},
    inbox::ours::GROUP,
    relay::ours::let_producer_close,
    workload::Order,
};

omnibox::handlers!(name = Timed, state = Timeline, database = Postgres);

#[event_handler(set = Timed, topic = "orders", event_type = "order.placed", version = 1)]
async fn timed(
    order: Event<Order>,
    tx: &mut PgTransaction<'_>,
    State(timeline): State<Timeline>,
) -> HandlerResult {
    Ok(timeline.handle(order.number, effects::insert(&mut **tx, &order)).await?)
}

pub(super) async fn local(database: &Database, timeline: &Timeline) -> Result<()> {
    run(Omnibox::builder(database.pool.clone(), Transport::local()), database, timeline).await
}

pub(super) async fn through_kafka(database: &Database, timeline: &Timeline, partitions: i32) -> Result<()> {
    let broker = Broker::start(partitions, Default::default())?;
    // A real broker answers a waiting fetch as soon as a record comes. The mock lets the whole wait run out.
    let kafka = Kafka::new(broker.address()).set("fetch.wait.max.ms", "1");
    let builder = Omnibox::builder(database.pool.clone(), kafka).relay();
    run(builder, database, timeline).await?;
    let_producer_close().await;
    Ok(())
}

async fn run(builder: Builder<Postgres>, database: &Database, timeline: &Timeline) -> Result<()> {
    let service = builder.consume(GROUP, Timed::handlers(), timeline.clone()).build().await?;
    let (pool, outbox) = (database.pool.clone(), service.outbox());
    let publish = move |timeline: Timeline, order: Order| {
        let (pool, outbox) = (pool.clone(), outbox.clone());
        async move {
            let mut tx = pool.begin().await?;
            outbox.publish(&mut tx, &order).await?;
            Ok(timeline.commit(order.number, tx.commit()).await?)
        }
    };
    run_during(service, timeline.play(publish)).await
}
