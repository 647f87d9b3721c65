//! Stopping.

use std::time::Duration;

use omnibox::Error;

use super::World;
use crate::support::{Gate, Running, eventually, step};

#[tokio::test(flavor = "multi_thread")]
async fn a_shutdown_finishes_work_in_flight_starts_none_and_commits_its_offsets() {
    let (world, gate) = (World::new().await, Gate::default());
    world.produce((1..=3).map(|n| step("a", n))).await;
    let mut service = world.consume(gate.handlers(|step| step.n == 2)).await;
    eventually!(gate.reached() == 1);
    service.stopping().await;
    gate.open();
    service.ended().await.unwrap();
    assert_eq!(world.effects().await["a"], [1, 2]);
    assert_eq!(world.broker.committed("steps", &world.group), 2);
    assert_eq!(world.count("omnibox.partitions WHERE reader IS NOT NULL").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shutdown_ends_at_its_deadline() {
    let (world, gate) = (World::new().await, Gate::default());
    world.produce([step("a", 1)]).await;
    let builder = world.builder().shutdown_timeout(Duration::from_millis(100));
    let mut service = Running::start(builder.consume(world.settings(), gate.handlers(|_| true), ())).await;
    eventually!(gate.reached() == 1);
    service.stopping().await;
    assert!(matches!(service.ended().await, Err(Error::ShutdownTimedOut)));
    assert_eq!(world.count("effects").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_starts_and_stops_while_the_broker_is_down() {
    let world = World::mocked().await;
    world.broker.mock().broker_down(1).unwrap();
    world.publish([&step("a", 1)]).await;
    let builder = world.builder().relay().consume(world.settings(), world.handlers(|_| Ok(())), ());
    let service = Running::start(builder).await;
    eventually!(world.leaders().await == 1);
    service.stop().await;
    assert_eq!(world.count("omnibox.relays WHERE holder IS NULL AND position = 0").await, 1);
}
