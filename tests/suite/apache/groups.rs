//! Both of Kafka's group protocols.

use rustix::process::Signal;

use super::world;
use crate::faults::{Service, Traffic};

async fn members_come_go_and_die(protocol: &str) {
    let world = world(4).await;
    let service = Service::with_defaults(&world).set("group.protocol", protocol);
    let (mut first, traffic) = (service.start(), Traffic::steady(&world.database.url));
    world.progress(50).await;
    super::assert_clients_warn_of_nothing(&first.log());
    first.logs("consuming partitions=4").await;
    let mut second = service.start();
    second.logs("consuming partitions=2").await;
    let _third = service.started().await;
    first.signal(Signal::TERM).await.success();
    world.progress(50).await;
    second.signal(Signal::KILL).await;
    world.progress(50).await;
    traffic.stop().await;
    world.check_at_rest().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn in_the_classic_protocol() {
    members_come_go_and_die("classic").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn in_the_protocol_of_kip_848() {
    members_come_go_and_die("consumer").await;
}
