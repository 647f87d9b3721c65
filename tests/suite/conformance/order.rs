//! Guarantee 2: order per topic and key.

use std::time::Duration;

use omnibox::{Draft, Handlers, On, Outbox, admin::MessageState};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::World;
use crate::support::{Broker, Gate, Raw, Running, Step, eventually, keyed, step};

fn rounds(keys: i64, rounds: std::ops::Range<i64>) -> Vec<Step> {
    rounds.flat_map(|n| (0..keys).map(move |key| step(key, n))).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn order_holds_through_retries_and_a_second_replica() {
    let world = World::new().await;
    let flaky = world
        .handlers(|step| if step.n % 7 == 3 && step.attempt() == 1 { Err("flaky".into()) } else { Ok(()) });
    let replica = || Running::start(world.builder().relay().consume(world.settings(), flaky.clone(), ()));
    let first = replica().await;
    world.publish(&rounds(10, 0..20)).await;
    eventually!(first.stats.handled() > 20);

    let second = replica().await;
    world.publish(&rounds(10, 20..40)).await;
    eventually!(world.count("effects").await >= 300);
    first.stop().await;
    world.publish(&rounds(10, 40..50)).await;

    eventually!(world.count("effects").await >= 500);
    second.stop().await;
    assert_eq!(world.effects().await, keyed(rounds(10, 0..50)));
    assert_eq!((world.all_stored().await, world.held_keys().await), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_key_delays_no_other_in_its_partition() {
    let (world, gate) = (World::on(Broker::new(), 1).await, Gate::default());
    world.produce([step("slow", 1), step("slow", 2)].into_iter().chain(rounds(5, 0..10))).await;
    let slow = gate.clone();
    let handlers = Handlers::new().handle(On::<Step>::event("steps"), move |step, _| {
        let slow = slow.clone();
        async move {
            if step.key == "slow" {
                slow.pass().await;
            }
            Ok(())
        }
    });
    let service = world.consume(handlers).await;
    eventually!(service.stats.handled() == 50);
    assert_eq!(gate.reached(), 1);
    gate.open();
    eventually!(service.stats.handled() == 52);
}

#[tokio::test(flavor = "multi_thread")]
async fn events_without_a_key_never_wait() {
    let world = World::on(Broker::new(), 1).await;
    world.broker.produce("steps", (0..3).map(|n| Raw { key: None, ..step("none", n).raw() })).await;
    let _service =
        world.consume(world.handlers(|step| if step.n == 0 { Err("no".into()) } else { Ok(()) })).await;
    eventually!(world.count("effects").await == 2 && world.states().await == [MessageState::Dead]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_record_is_not_overtaken_by_the_next_of_its_key() {
    let world = World::mocked().await;
    // Longer than the largest batch, so that a later batch could succeed after the first has failed.
    let big = |n| Draft::new(&step("a", n)).unwrap().header("padding", "x".repeat(8000));
    world.publish((0..150).map(big)).await;
    let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;
    world.broker.mock().request_errors(RDKafkaApiKey::Produce, &[refusal]);
    let _relay = world.relay().await;
    assert_eq!(world.delivered(150)["a"], Vec::from_iter(0..150));

    // The innocent record went through alone, and its key is free again.
    eventually!(world.unsent().await.is_empty());
    world.publish([&step("a", 150)]).await;
    assert_eq!(world.delivered(151)["a"], Vec::from_iter(0..151));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_holds_a_dead_events_key_through_a_restart() {
    let world = World::new().await;
    let small = || {
        omnibox::Omnibox::builder(world.pool.clone(), world.broker.kafka().set("message.max.bytes", "2000"))
    };
    let too_big = Draft::new(&step("a", 1)).unwrap().header("padding", "x".repeat(4000));
    world.publish([too_big, Draft::new(&step("a", 2)).unwrap(), Draft::new(&step("b", 1)).unwrap()]).await;
    let relay = Running::start(small().relay()).await;
    eventually!(world.unsent().await.first().is_some_and(|first| first.state == MessageState::Dead));
    relay.stop().await;

    let relay = Running::start(world.builder().relay()).await;
    world.publish([&step("a", 3), &step("b", 2)]).await;
    eventually!(world.unsent().await.len() == 3 && relay.stats.relayed() == 1);
    assert_eq!(world.delivered(2), keyed([step("b", 1), step("b", 2)]));
    assert!(world.retry(world.unsent().await[0].number).await);
    assert_eq!(world.delivered(5)["a"], [1, 2, 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_replica_leads_and_a_standby_takes_over_from_a_crash() {
    let world = World::new().await;
    let leader = world.relay().await;
    eventually!(world.leaders().await == 1);
    let standby = world.relay().await;
    world.publish(&rounds(10, 0..10)).await;
    eventually!(leader.stats.relayed() == 100);
    assert_eq!(standby.stats.relayed(), 0);

    drop(leader);
    world.publish(&rounds(10, 10..20)).await;
    assert_eq!(world.delivered(200), keyed(rounds(10, 0..20)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_stops_hands_over_without_waiting_for_its_lease() {
    let world = World::new().await;
    let leader = Running::start(world.builder().lease(Duration::from_hours(1)).relay()).await;
    eventually!(world.leaders().await == 1);
    let _standby = world.relay().await;
    leader.stop().await;
    let mut tx = world.pool.begin().await.unwrap();
    Outbox::new().publish(&mut tx, &step("a", 1)).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(world.delivered(1)["a"], [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_that_loses_its_lease_sends_nothing_more() {
    let world = World::mocked().await;
    let patient = world.broker.kafka().set("message.timeout.ms", "120000");
    let builder = omnibox::Omnibox::builder(world.pool.clone(), patient).lease(Duration::from_secs(1));
    let relay = Running::start(builder.relay()).await;
    world.publish([&step("a", 1)]).await;
    eventually!(relay.stats.relayed() == 1);

    world.broker.mock().broker_down(1).unwrap();
    world.publish([&step("a", 2)]).await;
    // Two renewals later the event has been read, and waits in the producer.
    world.renewals(2).await;
    // As another leader would leave it, having passed that event.
    world
        .execute(
            "UPDATE omnibox.relays SET holder = NULL, epoch = NULL, position = 2,
             event_id = (SELECT event_id FROM omnibox.log WHERE position = 2)",
        )
        .await;
    eventually!(world.leaders().await == 1);

    world.broker.mock().broker_up(1).unwrap();
    world.renewals(3).await;
    world.publish([&step("a", 3)]).await;
    assert_eq!(world.delivered(2)["a"], [1, 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_was_paused_goes_on_after_a_rebalance() {
    let (world, gate) = (World::on(Broker::new(), 16).await, Gate::default());
    // More than the buffer holds, so that the consumer pauses.
    let padded = |n| step(n, 0).raw().header("padding", vec![b'x'; 100_000]);
    world.broker.produce("steps", (0..450).map(padded)).await;
    let first = world.consume(gate.plain(|| Ok(()))).await;
    eventually!(gate.reached() == 16);
    let _relay = world.relay().await;
    world.renewals(2).await;

    let second = world.consume(gate.plain(|| Ok(()))).await;
    world.renewals(4).await;
    gate.open();
    eventually!(world.count("omnibox.marks").await == 450);
    eventually!(first.stats.handled() + second.stats.handled() == 450);
    assert_eq!(gate.reached(), 450, "running handlers finished before the handover");
}
