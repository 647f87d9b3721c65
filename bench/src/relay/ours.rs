//! omnibox's relay.

use std::time::Duration;

use anyhow::Result;
use omnibox::{Kafka, Omnibox, Outbox, Stats};

use super::batches;
use crate::{
    harness::{Database, Rate, Server, Span, Template, time_service},
    workload::Order,
};

/// A log of these events, less `rolled_back` of them at random positions.
pub(super) async fn log(server: &Server, orders: &[Order], rolled_back: u64) -> Result<Template> {
    let fill = async |database: &Database| {
        let (mut tx, mut ids) = (database.pool.begin().await?, Vec::new());
        for batch in batches(orders) {
            ids.extend(Outbox::new().publish_all(&mut tx, batch).await?.iter().map(|published| published.id));
        }
        // After a vacuum, a deleted row leaves what a rollback does, and takes no transaction of its own.
        let gone = fastrand::Rng::with_seed(1).choose_multiple(ids, rolled_back as usize);
        let delete = sqlx::query("DELETE FROM omnibox.log WHERE event_id IN (SELECT unnest($1))");
        delete.bind(gone).execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    };
    server.template(&[], fill).await
}

pub(super) async fn drain(database: &Database, brokers: String, events: u64) -> Result<Rate> {
    let service = Omnibox::builder(database.pool.clone(), Kafka::new(brokers)).relay().build().await?;
    let rate = time_service(service, Stats::relayed, Span::middle(events)).await;
    // The producer closes on a thread of its own, and would complain of a broker that went first.
    tokio::time::sleep(Duration::from_millis(600)).await;
    rate
}
