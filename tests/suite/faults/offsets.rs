//! A group whose members or offsets change beneath it.

use std::time::Duration;

use rdkafka::{
    ClientConfig, Offset,
    consumer::{BaseConsumer, CommitMode, Consumer as _},
};
use rustix::process::Signal;

use super::{
    World,
    service::{STUCK, Service},
    steps,
    traffic::Traffic,
};
use crate::support::{Running, eventually};

impl World {
    async fn group(&self) -> Running {
        let builder = omnibox::Omnibox::builder(
            self.pool.clone(),
            self.broker.kafka().set("session.timeout.ms", "4000"),
        );
        Running::start(builder.relay().consume(self.settings(), super::service::handlers(), None)).await
    }

    /// As an operator's tool would. The mock cluster takes offsets only from a member.
    async fn reset_offsets(&self, to: i64) {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.broker.servers).set("group.id", &self.group);
        let tool: BaseConsumer =
            config.set("enable.auto.commit", "false").set("session.timeout.ms", "4000").create().unwrap();
        tool.subscribe(&["steps"]).unwrap();
        eventually!({
            tool.poll(Duration::from_millis(50));
            tool.assignment().unwrap().count() == 4
        });
        let mut offsets = tool.assignment().unwrap();
        offsets.set_all_offsets(Offset::Offset(to)).unwrap();
        tool.commit(&offsets, CommitMode::Sync).unwrap();
    }
}

async fn offsets_are_reset(to: i64) {
    let world = World::mocked().await;
    let service = world.group().await;
    world.write(steps(0..200)).await;
    world.check_at_rest().await;
    service.stop().await;

    world.reset_offsets(to).await;
    // Or the group would go back to where the database has it.
    world.execute(format!("UPDATE omnibox.partitions SET next_offset = greatest(next_offset, {to})")).await;
    // Going to the end of the topic would lose these.
    let relay = world.relay().await;
    world.write(steps(200..300)).await;
    world.check_deliveries().await;
    relay.stop().await;
    let service = world.group().await;
    eventually!(service.stats.duplicates() >= 200);
    world.check().await;
    assert_eq!(world.admin.lost_ranges(&world.group).await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_whole_topic_is_replayed() {
    offsets_are_reset(0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_offsets_are_out_of_range() {
    offsets_are_reset(1_000_000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn members_come_and_go_while_handlers_run() {
    for strategy in ["range", "cooperative-sticky"] {
        let world = World::mocked().await;
        let service = Service::of(&world).set("partition.assignment.strategy", strategy);
        let (mut first, traffic) =
            (Service { stuck_on: Some(30), ..service.clone() }.start(), Traffic::steady(&world.database.url));
        world.write(steps(0..200)).await;
        first.logs(STUCK).await;
        let mut second = service.start();
        second.logs("consuming").await;
        let _third = service.start();
        first.signal(Signal::TERM).await.success();
        world.progress(100).await;
        traffic.stop().await;
        world.check_at_rest().await;
    }
}
