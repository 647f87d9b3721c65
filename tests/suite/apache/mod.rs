//! What only Apache Kafka can show. `scripts/check-kafka` runs these: `replicas` on three nodes, and the rest on one.

mod batches;
mod groups;
mod marks;
mod mirrors;
mod order;
mod positions;
mod replicas;
mod restores;
mod topics;
mod upgrade;

use crate::support::{Broker, World as AnyWorld};

type World = AnyWorld<sqlx::Postgres>;

/// With topic `steps`.
async fn world(partitions: i32) -> World {
    World::on(Broker::apache(), partitions).await
}

#[track_caller]
fn assert_clients_warn_of_nothing(log: &str) {
    let of_a_client = |line: &&str| line.contains("rdkafka") || line.contains("omnibox::transport");
    assert!(log.lines().filter(of_a_client).all(|line| line.contains(" INFO ")), "{log}");
}
