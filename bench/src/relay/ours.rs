//! omnibox's relay, and the logs that it drains.

use std::time::Duration;

use anyhow::Result;
use omnibox::{Omnibox, observe::Stats};
use sqlx::Pool;

use crate::{
    case::Case,
    harness::{Broker, Database, Rate, Server, Span, TICK, Template, reach, run_during, time_service},
};

pub(crate) fn log<'a>(server: &'a Server, case: &'a Case) -> Template<'a> {
    server.template(&[], async |database| case.publish(&database.pool).await.map(drop))
}

/// A log of as many events, with 15% of its positions missing at random.
pub(super) fn gapped_log<'a>(server: &'a Server, case: &'a Case) -> Template<'a> {
    server.template(&[], async |database| {
        let rolled_back = case.count * 15 / 85;
        let ids = case.but(|case| case.count += rolled_back).publish(&database.pool).await?;
        // After a vacuum, a deleted row leaves what a rollback does, and takes no transaction of its own.
        let gone = fastrand::Rng::with_seed(1).choose_multiple(ids, rolled_back as usize);
        let delete = sqlx::query("DELETE FROM omnibox.log WHERE event_id IN (SELECT unnest($1))");
        Ok(delete.bind(gone).execute(&database.pool).await.map(drop)?)
    })
}

/// A log in which the events follow this many small rows.
pub(super) fn long_log<'a>(server: &'a Server, case: &'a Case, retained: u64) -> Template<'a> {
    server.template(&[], async move |database| {
        let fill = format!(
            "INSERT INTO omnibox.log (position, event_id, topic, event_type, payload)
             SELECT n, lpad(to_hex(n), 32, '0')::uuid, 'orders', 'old', '{{}}'
             FROM (SELECT generate_series(1, {retained})) AS positions (n);
             SELECT setval('omnibox.log_position', {retained});
             WITH queue AS (INSERT INTO omnibox.queues (role, name) VALUES ('relay', 'default') RETURNING id)
             INSERT INTO omnibox.relays (queue) SELECT id FROM queue"
        );
        database.execute(&fill).await?;
        case.publish(&database.pool).await.map(drop)
    })
}

/// Puts the relay of a [`long_log`] at the last of its small rows.
pub(super) async fn rewind(database: &Database, retained: u64) -> Result<()> {
    let update = format!(
        "UPDATE omnibox.relays SET position = log.position, event_id = log.event_id
         FROM omnibox.log WHERE log.position = {retained}"
    );
    database.execute(&update).await
}

pub(crate) async fn drain(database: &Database, brokers: String, case: &Case) -> Result<Rate> {
    database
        .at_distance(case.to_database, async |database| drain_pool(&database.pool, brokers, case).await)
        .await
}

pub(crate) async fn drain_pool<DB: omnibox::Database>(
    pool: &Pool<DB>,
    brokers: String,
    case: &Case,
) -> Result<Rate> {
    let service = service(pool, brokers, case).await?;
    let rate = time_service(service, Stats::relayed, Span::middle(case.count).within(case.limit)).await;
    let_producer_close().await;
    rate
}

/// A broker that holds the events as a relay writes them.
pub(crate) async fn broker_with<DB: omnibox::Database>(pool: &Pool<DB>, case: &Case) -> Result<Broker> {
    let broker = case.broker()?;
    case.publish(pool).await?;
    let service = service(pool, broker.address(), case).await?;
    let stats = service.stats();
    run_during(service, reach(async || Ok(stats.relayed()), case.count, TICK)).await?;
    broker.check_holds(case.count)?;
    Ok(broker)
}

async fn service<DB: omnibox::Database>(pool: &Pool<DB>, brokers: String, case: &Case) -> Result<Omnibox> {
    Ok(Omnibox::builder(pool.clone(), case.kafka(brokers)).relay().build().await?)
}

/// A service's producer closes on a thread of its own, and would complain of a broker that went first.
pub(crate) async fn let_producer_close() {
    tokio::time::sleep(Duration::from_millis(600)).await;
}
