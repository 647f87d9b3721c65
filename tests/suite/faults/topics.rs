//! A topic that takes nothing, while another must flow.

use omnibox::{
    Draft,
    admin::{MessageState::Waiting, Slowdown},
};
use rdkafka::{
    consumer::Consumer as _,
    types::RDKafkaRespErr::{self, *},
};

use super::{World, service::Service, steps};
use crate::support::{PATIENCE, eventually, step};

impl World {
    fn set_topic_error(&self, error: RDKafkaRespErr) {
        self.broker.mock().topic_error("steps", error).unwrap();
    }

    fn set_leader(&self, topic: &str, broker: Option<i32>) {
        (0..4).for_each(|partition| self.broker.mock().partition_leader(topic, partition, broker).unwrap());
    }
}

/// The relay's window holds 8 MiB, which is about 84 of these.
fn large(n: i64) -> Draft {
    Draft::json("sick", "t", 1, &"x".repeat(100_000)).unwrap().key(n.to_string())
}

/// The service starts while `steps` is sick.
async fn steps_wait_while_another_topic_flows(world: &World, heal: impl FnOnce()) {
    world.broker.create_topic("healthy", 1).await;
    let _service = Service::of(world).start();
    for round in 0..2 {
        world.write(steps(round * 50..round * 50 + 50)).await;
        world.publish([Draft::json("healthy", "t", 1, &round).unwrap()]).await;
        world.broker.read("healthy", |seen| seen.len() as i64 > round);
        eventually!(world.unsent().await.len() as i64 == round * 50 + 50);
    }
    world.until_retried().await;
    assert!(world.unsent().await.iter().all(|event| (event.state, event.attempts) == (Waiting, 0)));
    heal();
    world.write(steps(100..150)).await;
    world.check_at_rest().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_is_missing_and_is_created_late() {
    let world = World::mocked().await;
    // The mock cluster would create a topic that is asked for.
    world.set_topic_error(RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART);
    steps_wait_while_another_topic_flows(&world, || world.set_topic_error(RD_KAFKA_RESP_ERR_NO_ERROR)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_is_forbidden() {
    let world = World::mocked().await;
    world.set_topic_error(RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED);
    steps_wait_while_another_topic_flows(&world, || world.set_topic_error(RD_KAFKA_RESP_ERR_NO_ERROR)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_has_no_leader() {
    let world = World::mocked().await;
    world.set_leader("steps", None);
    steps_wait_while_another_topic_flows(&world, || world.set_leader("steps", Some(1))).await;
}

/// The relay would wait for longer than any test, were it to wait for the sick partitions' sends to time out.
async fn a_busy_topic_waits_in_the_log(leaderless: std::ops::Range<i32>) {
    let world = World::mocked().await;
    world.broker.create_topic("sick", 4).await;
    leaderless
        .clone()
        .for_each(|partition| world.broker.mock().partition_leader("sick", partition, None).unwrap());
    for round in 0..6 {
        world.publish((round * 100..round * 100 + 100).map(large)).await;
        world.write(steps(round * 20..round * 20 + 20)).await;
    }
    let _relay = Service { group: None, ..Service::of(&world) }.set("message.timeout.ms", "120000").start();
    world.check_deliveries().await;
    let is_leaderless = |each: &Slowdown| matches!(each, Slowdown::Topic { partition: Some(number), .. } if leaderless.contains(number));
    eventually!(
        Some(world.slowdowns().await)
            .is_some_and(|all| all.len() == leaderless.len() && all.iter().all(is_leaderless))
    );
    assert!(world.unsent().await.is_empty());

    world.set_leader("sick", Some(1));
    world.until_sent().await;
    let (consumer, _) = world.broker.consumer("sick", "reader");
    let end = |partition| consumer.fetch_watermarks("sick", partition, PATIENCE).unwrap().1;
    assert_eq!((0..4).map(end).sum::<i64>(), 600);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_topic_has_one_leaderless_partition() {
    a_busy_topic_waits_in_the_log(0..1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_topic_has_no_leader() {
    a_busy_topic_waits_in_the_log(0..4).await;
}

/// One by one, its events would never catch up.
#[tokio::test(flavor = "multi_thread")]
async fn a_busy_key_that_was_held_catches_up_while_it_is_still_busy() {
    let world = World::mocked().await;
    world.broker.mock().broker_round_trip_time(1, std::time::Duration::from_millis(20)).unwrap();
    world.set_topic_error(RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED);
    let (_relay, mut written) = (Service { group: None, ..Service::of(&world) }.start(), 0);
    let mut write = async || {
        world.write((written..written + 100).map(|n| step("busy", n))).await;
        written += 100;
        world.all_stored().await
    };
    eventually!(write().await > 2000);
    world.set_topic_error(RD_KAFKA_RESP_ERR_NO_ERROR);
    eventually!(write().await == 0);
    world.check_deliveries().await;
}
