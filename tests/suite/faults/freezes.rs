//! A process that stands still while others take its work, and then goes on as if nothing had happened.

use rustix::process::Signal;

use super::{
    World,
    service::{STUCK, Service},
    steps,
    traffic::Traffic,
};
use crate::support::{eventually, step};

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_is_frozen_past_its_lease_with_events_in_hand() {
    let world = World::mocked().await;
    let relay = Service { group: None, ..Service::of(&world) }.set("message.timeout.ms", "60000");
    world.broker.mock().broker_down(1).unwrap();
    world.write(steps(0..200)).await;
    let mut frozen = relay.start();
    eventually!(world.leaders().await == 1);
    world.renewals(2).await;
    frozen.send(Signal::STOP);

    world.broker.mock().broker_up(1).unwrap();
    let (standby, traffic) = (Service::of(&world).start(), Traffic::steady(&world.database.url));
    world.progress(300).await;
    let successor = world.leader().await;
    frozen.send(Signal::CONT);
    frozen.logs("not as this relay left it").await;
    world.progress(100).await;
    assert_eq!(world.leader().await, successor);

    // It is fit to lead again.
    let _consumer = Service { relay: false, ..Service::of(&world) }.start();
    standby.signal(Signal::TERM).await.success();
    world.write(steps(200..300)).await;
    traffic.stop().await;
    world.check_at_rest().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_is_frozen_past_its_session_inside_a_handler() {
    let world = World::mocked().await;
    let (_relay, consumer) = (world.relay().await, Service { relay: false, ..Service::of(&world) });
    let mut frozen = Service { stuck_on: Some(30), ..consumer.clone() }.start();
    world.write(steps(0..200)).await;
    frozen.logs(STUCK).await;
    frozen.send(Signal::STOP);

    // The server ends the frozen transaction, whose mark the standby waits for.
    let standby = consumer.start();
    world.write(steps(200..300)).await;
    world.check_effects().await;
    let traffic = Traffic::steady(&world.database.url);
    let joins = frozen.log().matches("consuming").count();
    frozen.send(Signal::CONT);
    eventually!(frozen.log().matches("consuming").count() > joins);
    standby.signal(Signal::TERM).await.success();
    traffic.stop().await;
    world.check_at_rest().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_consumer_resumes_its_handler_while_its_successor_waits_for_the_same_message() {
    let world = World::mocked().await;
    let consumer =
        Service { relay: false, handler_timeout: Some(crate::support::PATIENCE), ..Service::of(&world) };
    let (_relay, mut frozen) =
        (world.relay().await, Service { stuck_on: Some(30), ..consumer.clone() }.start());
    world.write((20..60).map(|n| step("a", n))).await;
    frozen.logs(STUCK).await;
    frozen.send(Signal::STOP);

    let _standby = consumer.start();
    let blocked = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'";
    eventually!(world.count(blocked).await > 0);
    frozen.send(Signal::CONT);
    world.check_at_rest().await;
}
