//! omnibox's inbox.

use std::time::Duration;

use anyhow::Result;
use omnibox::{EventSchema, Group, Handlers, Kafka, Omnibox, On, Transport, observe::Stats};
use sqlx::Pool;

use super::handlers::{InTransaction, Set};
use crate::{
    case::Case,
    harness::{Broker, Counter, Database, Rate, Span, reach, run_during, time_service},
    relay::bare,
    workload::{Order, TOPIC},
};

pub(crate) const GROUP: &str = "bench";

/// Handles messages that wait on the broker.
pub(super) async fn live(database: &Database, case: &Case, handlers: Set) -> Result<Rate> {
    let broker = broker_with(case).await?;
    consume(&database.pool, Kafka::new(broker.address()), GROUP, handlers, case).await
}

/// Handles events from the service's own log.
pub(crate) async fn local(database: &Database, case: &Case, handlers: Set) -> Result<Rate> {
    case.publish(&database.pool).await?;
    consume(&database.pool, Transport::local(), GROUP, handlers, case).await
}

/// Has the messages stored as waiting, by a service that does not know their version.
pub(super) async fn store(database: &Database, case: &Case) -> Result<()> {
    let other_version = On::<Order>::version(TOPIC, Order::EVENT_TYPE, 2);
    take_in(database, case, Group::new(GROUP), Set::new().handle(other_version, async |_, _| Ok(()))).await
}

/// Has the messages landed, by a service that leaves running them to others.
pub(super) async fn land(database: &Database, case: &Case) -> Result<()> {
    take_in(database, case, Group::new(GROUP).land_only(), InTransaction::handlers()).await
}

async fn take_in(database: &Database, case: &Case, group: Group, handlers: Set) -> Result<()> {
    let broker = broker_with(case).await?;
    let service = service(&database.pool, Kafka::new(broker.address()), group, handlers).await?;
    let count = || sqlx::query_scalar("SELECT count(*) FROM omnibox.messages").fetch_one(&database.pool);
    let stored = async || Ok(i64::unsigned_abs(count().await?));
    run_during(service, reach(stored, case.count, Duration::from_millis(200))).await.map(drop)
}

/// Handles what [`store`] or [`land`] left.
pub(super) async fn drain(database: &Database, case: &Case, group: Group) -> Result<Rate> {
    let broker = case.broker()?;
    consume(&database.pool, Kafka::new(broker.address()), group, InTransaction::handlers(), case).await
}

pub(crate) async fn consume<DB: omnibox::Database>(
    pool: &Pool<DB>,
    transport: impl Into<Transport>,
    group: impl Into<Group>,
    handlers: Handlers<Pool<DB>, DB>,
    case: &Case,
) -> Result<Rate> {
    let service = service(pool, transport, group, handlers).await?;
    time_service(service, Stats::handled, Span::whole(case.count).within(case.limit)).await
}

async fn service<DB: omnibox::Database>(
    pool: &Pool<DB>,
    transport: impl Into<Transport>,
    group: impl Into<Group>,
    handlers: Handlers<Pool<DB>, DB>,
) -> Result<Omnibox> {
    Ok(Omnibox::builder(pool.clone(), transport).consume(group, handlers, pool.clone()).build().await?)
}

async fn broker_with(case: &Case) -> Result<Broker> {
    let broker = case.broker()?;
    bare::send(&broker, &case.orders(), 1, Counter::default()).await?;
    broker.check_holds(case.count)?;
    Ok(broker)
}
