//! What only Apache Kafka can show. `scripts/check-kafka` runs these: `replicas` on three nodes, and the rest on one.

mod batches;
mod groups;
mod positions;
mod replicas;
mod topics;
mod upgrade;

use crate::support::{Broker, World as AnyWorld};

type World = AnyWorld<sqlx::Postgres>;

/// With topic `steps`.
async fn world(partitions: i32) -> World {
    World::on(Broker::apache(), partitions).await
}
