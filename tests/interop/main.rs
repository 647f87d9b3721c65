//! The tests that need Apache Kafka, Java, Python or OpenSSL. Run them with `scripts/check-interop`.

mod access;
mod cloudevents;
mod debezium;
mod java_client;
mod login;
mod omni_box;
mod peer;
mod security;
mod spring;
mod witness;

#[allow(dead_code)]
#[path = "../suite/programs/process.rs"]
mod process;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../suite/support/mod.rs"]
mod support;

use omnibox::{Kafka, Omnibox, admin::Finding, transport::kafka::Format};

use self::support::{Broker, Running, eventually};

type World = support::World<sqlx::Postgres>;

/// Topic `steps` has one partition, and the broker is shared by all tests.
async fn world() -> World {
    World::on(Broker::apache(), 1).await
}

fn provided(variable: &str) -> String {
    std::env::var(variable).expect("run these tests with `scripts/check-interop`")
}

async fn doctor(world: &World, kafka: Kafka) -> Vec<Finding> {
    world.admin.doctor(None, Some(kafka.into())).await.unwrap()
}

/// Relays step `n` in this format, and returns its id.
async fn send(world: &World, format: Format, n: i64) -> String {
    let id = uuid::Uuid::now_v7();
    let row = format!(
        r#"'{id}', 'steps', 'step', 2, 'a', '2024-05-06T07:08:09Z', '{{"correlation_id": "c1"}}', '{{"key": "a", "n": {n}}}'"#
    );
    let columns = "event_id, topic, event_type, version, key, occurred_at, headers, payload";
    world.execute(format!("INSERT INTO omnibox.log ({columns}) VALUES ({row})")).await;
    let relay =
        Running::start(Omnibox::builder(world.pool.clone(), world.broker.kafka().format(format)).relay())
            .await;
    eventually!(relay.stats.relayed() == 1);
    relay.stop().await;
    id.to_string()
}
