//! Starting and stopping in an outage.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{World, service::Service, steps, traffic::Traffic};
use crate::{
    programs::process::Process,
    support::{Proxy, eventually},
};

const DEADLINE: Duration = Duration::from_secs(2);
/// For the signal to arrive and the process to end, on a loaded machine.
const SLACK: Duration = Duration::from_secs(4);

/// If it still waits for something then, it `times_out`, and must say so and fail.
async fn stops_by_its_deadline(times_out: bool, outage: impl FnOnce(&World, &Proxy)) {
    let world = World::mocked().await;
    let proxy = Proxy::to(&world.database.url).await;
    let service = Service { shutdown_timeout: Some(DEADLINE), ..Service::of(&world) }.on(&proxy.url);
    // A backtrace is slow to print.
    let service = Process::start(service.command().env("RUST_BACKTRACE", "0"));
    let traffic = Traffic::steady(&world.database.url);
    world.progress(100).await;
    outage(&world, &proxy);
    // Long enough for sends to time out.
    let written = world.count("committed").await;
    eventually!(world.count("committed").await > written + 300);
    traffic.stop().await;

    let asked = Instant::now();
    let ended = service.signal(Signal::TERM).await;
    assert!(asked.elapsed() < DEADLINE + SLACK, "{:?}", asked.elapsed());
    assert_eq!(
        (ended.code != Some(0), ended.stderr.contains("ShutdownTimedOut")),
        (times_out, times_out),
        "{ended:?}"
    );

    drop(proxy);
    world.broker.mock().broker_up(1).unwrap();
    world.broker.mock().broker_round_trip_time(1, Duration::ZERO).unwrap();
    let _next = Service::of(&world).start();
    world.check_at_rest().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn while_the_database_is_unreachable() {
    stops_by_its_deadline(false, |_, proxy| proxy.set_up(false)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn while_the_database_is_silent() {
    stops_by_its_deadline(true, |_, proxy| proxy.fall_silent()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn while_the_broker_is_down() {
    stops_by_its_deadline(true, |world, _| world.broker.mock().broker_down(1).unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn while_the_broker_is_silent() {
    let never = Duration::from_secs(600);
    stops_by_its_deadline(true, |world, _| world.broker.mock().broker_round_trip_time(1, never).unwrap())
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_starts_and_publishes_while_the_broker_is_down_and_its_workers_say_why_they_wait() {
    let world = World::mocked().await;
    world.broker.mock().broker_down(1).unwrap();
    let mut service = Service::of(&world).start();
    eventually!(world.leaders().await == 1);
    world.write(steps(0..100)).await;
    service.logs("the broker does not answer; events wait in the log").await;
    let said =
        |line: &str| line.contains("the Kafka consumer cannot go on") && line.contains("Connection refused");
    eventually!(service.log().lines().any(said));
    world.broker.mock().broker_up(1).unwrap();
    world.check_at_rest().await;
}
