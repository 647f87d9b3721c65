//! Guarantee 5: an outage spends no attempts. The database's own is in `postgres::outages`.

use anyhow::Context as _;
use omnibox::{Draft, Group, ResultExt as _, admin::MessageState::Waiting};
use rdkafka::types::RDKafkaRespErr::{
    RD_KAFKA_RESP_ERR_NO_ERROR, RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
};

use super::World;
use crate::support::{Fault, Running, eventually, keyed, quick_retry, step};

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Wrapped(sqlx::Error);

#[tokio::test(flavor = "multi_thread")]
async fn transient_failures_and_pool_timeouts_spend_nothing() {
    let (world, fault) = (World::new().await, Fault::default());
    let broken = fault.clone();
    let handlers = world.handlers(move |step| {
        assert_eq!(step.attempt(), 1);
        let timed_out = broken.check().map_err(|_| sqlx::Error::PoolTimedOut);
        match &*step.key {
            "told" => broken.check().transient(),
            "bare" => Ok(timed_out?),
            "anyhow" => Ok(timed_out.context("loading the account")?),
            _ => Ok(timed_out.map_err(Wrapped)?),
        }
    });
    world.produce(["told", "bare", "anyhow", "wrapped"].map(|key| step(key, 1))).await;
    let once = Group::new(&world.group).retry(quick_retry(1));
    let service = Running::start(world.builder().consume(once, handlers, ())).await;
    eventually!(service.stats.failures() > 40 && world.stored().await.len() == 4);
    assert!(world.stored().await.iter().all(|message| (message.state, message.attempts) == (Waiting, 0)));
    fault.mend();
    eventually!(world.count("effects").await == 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_downstream_outage_does_not_copy_the_topic_into_the_database() {
    let (world, fault) = (World::new().await, Fault::default());
    let broken = fault.clone();
    let steps = || (0..1000).map(|n| step(n % 500, n));
    world.produce(steps()).await;
    let service = world.consume(world.handlers(move |_| broken.check().transient())).await;
    eventually!(service.stats.failures() > 100);
    let stored = world.all_stored().await;
    assert!(stored < 200, "{stored} were stored");
    fault.mend();
    eventually!(service.stats.handled() == 1000);
    assert_eq!(world.effects().await, keyed(steps()));
}

#[tokio::test(flavor = "multi_thread")]
async fn while_the_broker_is_down_events_stay_in_the_log() {
    let world = World::mocked().await;
    world.broker.mock().broker_down(1).unwrap();
    let impatient = world.broker.kafka().set("message.timeout.ms", "100");
    let builder =
        omnibox::Omnibox::builder(world.pool.clone(), impatient).lease(std::time::Duration::from_secs(3));
    let service = Running::start(builder.relay()).await;
    world.publish(&Vec::from_iter((0..50).map(|n| step(n % 5, n)))).await;
    // Four renewals of the lease outlast the send's timeout and a probe of the broker.
    world.renewals(4).await;
    assert_eq!((world.all_stored().await, service.stats.relayed()), (0, 0));
    assert_eq!(world.status().await.relays[0].backlog.value, 50);

    world.broker.mock().broker_up(1).unwrap();
    assert_eq!(world.delivered(50), keyed((0..50).map(|n| step(n % 5, n))));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_sick_topic_pins_neither_the_cursor_nor_other_topics() {
    let world = World::mocked().await;
    world.broker.create_topic("healthy", 1).await;
    world.broker.mock().topic_error("steps", RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED).unwrap();
    let relay = world.relay().await;
    for n in 0..10 {
        world
            .publish([Draft::new(&step("a", n)).unwrap(), Draft::json("healthy", "t", 1, &n).unwrap()])
            .await;
    }
    eventually!(relay.stats.relayed() == 10);
    world.until_sent().await;
    eventually!(relay.stats.failures() > 1);
    let unsent = world.unsent().await;
    assert!(unsent.len() == 10 && unsent.iter().all(|event| (event.state, event.attempts) == (Waiting, 0)));

    world.broker.mock().topic_error("steps", RD_KAFKA_RESP_ERR_NO_ERROR).unwrap();
    assert_eq!(world.delivered(10)["a"], Vec::from_iter(0..10));
}
