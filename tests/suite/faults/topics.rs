//! A topic that takes nothing, while another must flow.

use omnibox::{Draft, admin::MessageState::Waiting};
use rdkafka::types::RDKafkaRespErr::{self, *};

use super::{World, service::Service, steps};
use crate::support::eventually;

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
    let mut service = Service::of(world).start();
    for round in 0..2 {
        world.write(steps(round * 50..round * 50 + 50)).await;
        world.publish([Draft::json("healthy", "t", 1, &round).unwrap()]).await;
        world.broker.read("healthy", |seen| seen.len() as i64 > round);
        eventually!(world.unsent().await.len() as i64 == round * 50 + 50);
    }
    service.logs("will be retried").await;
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

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_topic_with_one_leaderless_partition_is_not_given_up_on() {
    let world = World::mocked().await;
    world.broker.create_topic("sick", 4).await;
    world.broker.mock().partition_leader("sick", 0, None).unwrap();
    world.publish((0..800).map(large)).await;
    world.write(steps(0..20)).await;
    let relay = Service { group: None, ..Service::of(&world) }.set("message.timeout.ms", "5000").start();
    world.check_deliveries().await;
    eventually!(world.number("position FROM omnibox.relays").await == 820);
    assert!(world.count("omnibox.messages").await < 300 && !relay.log().contains("takes nothing"));
}

/// Sent, each windowful of them would keep the other topic waiting for `message.timeout.ms`.
#[tokio::test(flavor = "multi_thread")]
async fn a_busy_topic_without_a_leader_fills_the_relays_window_only_once() {
    let world = World::mocked().await;
    world.broker.create_topic("sick", 4).await;
    world.set_leader("sick", None);
    for round in 0..6 {
        world.publish((round * 100..round * 100 + 100).map(large)).await;
        world.write(steps(round * 20..round * 20 + 20)).await;
    }
    let relay = Service { group: None, ..Service::of(&world) }.set("message.timeout.ms", "5000").start();
    world.check_deliveries().await;
    eventually!(world.count("omnibox.messages").await == 600);
    let log = relay.log();
    let timed_out =
        log.lines().filter_map(|line| line.split_once("stored as waiting events=")?.1.split(' ').next());
    let timed_out: usize = timed_out.map(|count| count.parse::<usize>().unwrap()).sum();
    assert!((1..200).contains(&timed_out), "{timed_out} were sent, and timed out");

    // Once it has a leader, its events go straight to the broker again.
    world.set_leader("sick", Some(1));
    eventually!(world.count("omnibox.messages").await == 0);
    world.renewals(2).await;
    world.execute("ALTER TABLE omnibox.messages ADD CHECK (false)").await;
    world.publish([large(600)]).await;
    eventually!(world.number("position FROM omnibox.relays").await == 721);
}
