//! Each key's order, when partitions are added and when a former leader wakes.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use omnibox::{Record, Relay, admin::Queue, pipeline::CircuitBreaker};
use rustix::process::Signal;

use super::{World, world};
use crate::{
    faults::Service,
    support::{Gate, Proxy, Running, Step, Tap, eventually, step},
};

const LINGER: Duration = Duration::from_secs(10);

fn over_keys(keys: i64, numbers: Range<i64>) -> impl Iterator<Item = Step> {
    numbers.map(move |n| step(n % keys, n))
}

impl World {
    async fn grow_to(&self, partitions: i32) {
        self.broker.add_partitions("steps", partitions).await;
        eventually!(
            self.count(&format!("omnibox.layouts WHERE layout LIKE '%\"partitions\":{partitions}%'")).await
                == 1
        );
    }

    async fn send(&self, steps: impl Iterator<Item = Step>) {
        self.write(steps).await;
        self.until_sent().await;
    }
}

/// The group starts when all has been sent, so it finds records in the new partitions at once.
async fn a_lagging_group_keeps_its_order(relay: Relay) {
    let world = world(2).await;
    let _relay = Running::start(world.builder().relay_with(relay)).await;
    world.send(over_keys(100, 0..2000)).await;
    world.grow_to(4).await;
    world.send(over_keys(100, 2000..3000)).await;
    world.grow_to(7).await;
    world.send(over_keys(100, 3000..4000)).await;

    let _members = [(); 2].map(|()| Service { relay: false, ..Service::of(&world) }.start());
    world.check_at_rest().await;
    assert_eq!(world.count("omnibox.partitions WHERE next_offset > 0").await, 7);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn partitions_are_added_twice_while_the_group_lags() {
    a_lagging_group_keeps_its_order(Relay::default()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn partitions_are_added_under_a_relay_with_steps() {
    a_lagging_group_keeps_its_order(Relay::default().step(CircuitBreaker::default())).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_relay_under_a_new_name_knows_that_keys_have_moved() {
    let world = world(1).await;
    let former = Running::start(world.builder().relay()).await;
    world.send(over_keys(100, 0..2000)).await;
    world.grow_to(4).await;
    former.stop().await;
    world.admin.retire(&Queue::relay("default")).await.unwrap();

    // It passes over the earlier events, as if they had left the log.
    let is_late =
        |record: &Record| serde_json::from_slice::<Step>(record.value().unwrap()).unwrap().n >= 2000;
    let _relay = Running::start(world.builder().relay_with(Relay::new("new").filter(is_late))).await;
    world.write(over_keys(100, 2000..3000)).await;
    world.until_sent_by("new").await;

    let _members = [(); 2].map(|()| Service { relay: false, ..Service::of(&world) }.start());
    world.check_at_rest().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_key_that_has_moved_waits_for_its_handler_in_another_process() {
    let (world, gate) = (world(1).await, Gate::default());
    let (_relay, _first) = (world.relay().await, world.consume(gate.handlers(|step| step.n == 0)).await);
    world.send(over_keys(20, 0..20)).await;
    eventually!(world.count("effects").await == 19);
    world.grow_to(4).await;
    world.send(over_keys(20, 20..100)).await;
    let mut second = Service { relay: false, ..Service::of(&world) }.start();
    second.logs("joining the consumer group").await;
    gate.open();
    world.check_at_rest().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_barrier_is_passed_whose_records_have_expired() {
    let world = world(1).await;
    let _relay = world.relay().await;
    world.send(over_keys(20, 0..20)).await;
    world.grow_to(4).await;
    world.broker.expire("steps", 0).await;
    world.execute("DELETE FROM committed").await;
    world.write(over_keys(20, 20..100)).await;
    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    world.check_effects().await;
}

/// Every key of a compacted topic ends on an old record, until the former leader learns that it has been replaced.
async fn a_former_leader_wakes_with_records_in_flight(then: Option<Signal>) {
    let world = world(0).await;
    world.broker.create_compacted_topic("steps", 4).await;
    let (link, tap) = (Proxy::to(&world.database.url).await, Tap::on(&world.broker));
    let stale_keys = async || tap.stale_keys(&Step::all_in(&world.pool, "committed").await);
    let relay = Service { group: None, ..Service::of(&world) };
    let lingers = Service { lease: Some(Duration::from_secs(1)), ..relay.on(&link.url) };
    world.write(over_keys(1000, 0..1000)).await;
    let former =
        lingers.set("message.timeout.ms", "120000").set("linger.ms", &LINGER.as_millis().to_string()).start();
    eventually!(world.count("omnibox.layouts").await == 1);
    world.renewals(4).await;
    former.send(Signal::STOP);
    let frozen_at = Instant::now();
    assert_eq!(tap.to_the_end(), []);

    let _successor = relay.start();
    world.send(over_keys(1000, 1000..3000)).await;
    link.fall_silent();
    // Its records must be due when it wakes.
    eventually!(frozen_at.elapsed() > LINGER);
    then.into_iter().chain([Signal::CONT]).for_each(|signal| former.send(signal));
    eventually!(stale_keys().await > 0);
    link.reset();
    eventually!(tap.to_the_end().len() > 4000 && stale_keys().await == 0);
    world.check_deliveries().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn each_keys_latest_event_follows_what_a_former_leader_sends() {
    a_former_leader_wakes_with_records_in_flight(None).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_former_leader_that_is_stopped_as_it_wakes_has_the_latest_events_sent_too() {
    a_former_leader_wakes_with_records_in_flight(Some(Signal::TERM)).await;
}
