//! SIGKILL at each step of a relay and of a consumer, and how soon a standby takes over.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{World, service::Service, statement::*, steps, traffic::Traffic, unprepared};
use crate::support::{
    Moment::{self, *},
    Proxy, Tap, eventually,
};

const TAKEOVER: Duration = Duration::from_secs(15);

/// Kills a service at that moment of its first hundred steps.
async fn kill_at(world: &World, service: &Service, moment: Moment, statement: &'static str) {
    let proxy = Proxy::to(&world.database.url).await;
    proxy.fall_silent_at(moment, statement);
    let victim = service.on(&unprepared(&proxy.url)).start();
    eventually!(proxy.has_struck());
    victim.signal(Signal::KILL).await;
}

/// Has a standby finish, and returns how many records the broker had before and how many it has twice.
async fn relay_again(world: &World) -> (usize, usize) {
    let before = Tap::on(&world.broker).to_the_end().len();
    world.execute("UPDATE omnibox.relays SET lease_until = now()").await;
    world.write(steps(100..200)).await;
    let _standby = Service::of(world).start();
    (before, world.check_at_rest().await.delivered.unwrap().repeated.len())
}

async fn relay_killed_at(moment: Moment, statement: &'static str) -> (usize, usize) {
    let world = World::mocked().await;
    world.write(steps(0..100)).await;
    // With so long a lease, every save has progress in it.
    let relay =
        Service { group: None, lease: Some(Duration::from_hours(1)), ..Service::with_defaults(&world) };
    kill_at(&world, &relay, moment, statement).await;
    relay_again(&world).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_between_reading_and_sending() {
    assert_eq!(relay_killed_at(AfterCommit, READ_LOG).await, (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_between_sending_and_the_acknowledgement() {
    let world = World::mocked().await;
    let victim = Service { group: None, ..Service::of(&world) }.set("message.timeout.ms", "60000").start();
    world.write(steps(0..50)).await;
    eventually!(world.count("omnibox.relays WHERE position = 50").await == 1);
    // The mock cluster stores a record at once, and is late with the answer.
    world.broker.mock().broker_round_trip_time(1, Duration::from_secs(60)).unwrap();
    world.write(steps(50..100)).await;
    world.renewals(3).await;
    victim.signal(Signal::KILL).await;
    world.broker.mock().broker_round_trip_time(1, Duration::ZERO).unwrap();
    let (before, repeated) = relay_again(&world).await;
    assert!(before > 50 && repeated == before - 50, "{before} and {repeated}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_between_the_acknowledgement_and_saving() {
    let (before, repeated) = relay_killed_at(BeforeCommit, SAVE_CURSOR).await;
    assert!(before > 0 && repeated == before, "{before} and {repeated}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_that_has_saved_and_not_heard_so() {
    let (before, repeated) = relay_killed_at(AfterCommit, SAVE_CURSOR).await;
    assert!(repeated < before, "{before} and {repeated}");
}

async fn consumer_killed_at(moment: Moment, statement: &'static str) {
    let world = World::mocked().await;
    let (_relay, consumer) = (world.relay().await, Service { relay: false, ..Service::of(&world) });
    world.write(steps(0..100)).await;
    kill_at(&world, &consumer, moment, statement).await;
    world.write(steps(100..200)).await;
    let _standby = consumer.start();
    world.check_at_rest().await;
}

macro_rules! consumer_killed {
    ($($name:ident: $moment:ident $statement:ident,)*) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $name() {
            consumer_killed_at($moment, $statement).await;
        }
    )*};
}

consumer_killed! {
    a_consumer_between_fetching_and_marking: BeforeStatement MARK,
    a_consumer_between_its_handler_and_the_commit: BeforeCommit APPLY,
    a_consumer_between_the_commit_and_saving_its_offset: AfterCommit APPLY,
    a_consumer_between_saving_its_offset_and_telling_the_broker: AfterCommit SAVE_OFFSETS,
    a_consumer_that_is_storing_a_failure: BeforeCommit STORE,
    a_consumer_that_is_retrying_a_stored_message: BeforeCommit DRAIN,
}

#[tokio::test(flavor = "multi_thread")]
async fn with_default_settings_a_standby_relay_takes_over_within_15_seconds() {
    let world = World::mocked().await;
    let relay = Service { group: None, ..Service::with_defaults(&world) };
    let (leader, traffic) = (relay.start(), Traffic::steady(&world.database.url));
    eventually!(world.leaders().await == 1);
    let _standby = relay.start();
    world.renewals(1).await;

    let killed = Instant::now();
    leader.signal(Signal::KILL).await;
    traffic.stop().await;
    world.write(steps(0..20)).await;
    world.check_deliveries().await;
    assert!(killed.elapsed() < TAKEOVER, "{:?}", killed.elapsed());
}

#[tokio::test(flavor = "multi_thread")]
async fn with_default_settings_a_standby_consumer_takes_over_within_15_seconds() {
    let world = World::mocked().await;
    let (_relay, consumer) =
        (world.relay().await, Service { relay: false, ..Service::with_defaults(&world) });
    let [victim, standby] = [consumer.start(), consumer.start()];
    world.write(steps(20..100)).await;
    world.check_at_rest().await;
    for member in [&victim, &standby] {
        eventually!(member.log().contains("partitions=2"));
    }

    let killed = Instant::now();
    victim.signal(Signal::KILL).await;
    // One for each key, so for each partition.
    world.write(steps(100..120)).await;
    eventually!(world.count("effects").await == 100);
    assert!(killed.elapsed() < TAKEOVER, "{:?}", killed.elapsed());
    world.check_at_rest().await;
}
