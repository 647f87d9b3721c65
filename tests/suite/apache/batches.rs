//! A topic whose `max.message.bytes` is less than a batch.

use omnibox::{Draft, admin::MessageState::Dead};
use rdkafka::admin::TopicReplication::Fixed;

use super::World;
use crate::{
    faults::Service,
    support::{Broker, eventually, step},
};

const LIMIT: usize = 20_000;

async fn world() -> World {
    let world = super::world(1).await;
    world.broker.delete_topic("steps").await;
    world.broker.create_topic_with("steps", 1, Fixed(1), &[("max.message.bytes", &LIMIT.to_string())]).await;
    world
}

fn largest_of_the_latest(broker: &Broker, topic: &str) -> u32 {
    broker.batches(topic).into_iter().rev().take(5).max().unwrap_or(0)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_busy_key_gets_smaller_batches_there_and_another_topic_does_not() {
    let world = world().await;
    world.broker.create_topic("roomy", 1).await;
    world.execute("ALTER TABLE omnibox.messages ADD CHECK (false)").await;
    for round in 0..15 {
        world.write((round * 2000..round * 2000 + 2000).map(|n| step("busy", n))).await;
        world.publish((0..2000).map(|n| Draft::json("roomy", "t", 1, &n).unwrap().key("busy"))).await;
    }
    let relay = Service { group: None, ..Service::with_defaults(&world) }.start();
    world.check_deliveries().await;
    world.until_sent().await;
    // A record has about 200 bytes.
    assert!(largest_of_the_latest(&world.broker, "steps") > 20);
    assert!(largest_of_the_latest(&world.broker, "roomy") > 200);
    assert!(!relay.log().contains("CONFWARN"), "{}", relay.log());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn only_a_record_that_is_too_large_by_itself_is_stored() {
    let world = world().await;
    world.write((0..3000).map(|n| step(n, n))).await;
    world.publish([Draft::json("steps", "t", 1, &"x".repeat(LIMIT)).unwrap().key("large")]).await;
    world.write((3000..6000).map(|n| step(n, n))).await;
    let _relay = Service { group: None, ..Service::with_defaults(&world) }.start();
    world.check_deliveries().await;
    eventually!(matches!(&world.unsent().await[..], [only] if only.state == Dead));
    assert_eq!(world.unsent().await[0].number, 1, "no other was ever stored");
}
