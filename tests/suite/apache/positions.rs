//! A group's offsets, when the topic or the broker's memory of the group changes beneath them.

use std::ops::Range;

use rustix::process::Signal;

use super::{World, world};
use crate::{
    faults::{Service, steps},
    support::{Raw, Running, eventually, step},
};

impl World {
    /// As another program would send them.
    pub(super) async fn feed(&self, numbers: Range<i64>) {
        self.expect(steps(numbers.clone())).await;
        self.produce(steps(numbers)).await;
    }

    async fn fill(&self, partition: i32, numbers: Range<i64>) {
        let records = numbers.map(|n| Raw { partition: Some(partition), ..step(partition, n).raw() });
        self.broker.produce("steps", records).await;
    }

    async fn lag(&self) -> u64 {
        self.admin.lag(&self.group, self.broker.kafka()).await.unwrap().iter().map(|lag| lag.records).sum()
    }

    async fn lost(&self) -> Vec<(i32, Range<i64>)> {
        let lost = self.admin.lost_ranges(&self.group).await.unwrap().into_iter();
        lost.map(|lost| (lost.partition, *lost.offsets.start()..lost.offsets.end() + 1)).collect()
    }

    async fn recreate_and_fill_past_the_old_offset(&self) {
        self.broker.delete_topic("steps").await;
        self.broker.create_topic("steps", 1).await;
        self.feed(100..250).await;
    }

    /// Its session outlasts a freeze, so no rebalance tells it of a change.
    fn patient_group(&self) -> Service {
        Service { relay: false, ..Service::of(self) }.set("session.timeout.ms", "45000")
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_topic_that_is_created_again_between_two_fetches_is_read_from_its_start() {
    let world = world(1).await;
    let mut service = world.patient_group().started().await;
    world.feed(0..100).await;
    eventually!(world.lag().await == 0);
    service.send(Signal::STOP);
    world.recreate_and_fill_past_the_old_offset().await;
    service.send(Signal::CONT);
    assert_eq!(world.check_effects().await.committed, 250);
    service.logs("deleted and created again").await;
    eventually!(world.lag().await == 0);
    assert_eq!(world.lost().await, []);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_topic_that_is_created_again_while_the_group_is_stopped_is_read_from_its_start() {
    let world = world(1).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    world.feed(0..100).await;
    world.check_effects().await;
    service.stop().await;
    world.recreate_and_fill_past_the_old_offset().await;
    assert_eq!(world.lag().await, 150);
    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    assert_eq!(world.check_effects().await.committed, 250);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn records_that_expire_are_listed_whether_or_not_their_partition_gets_more() {
    let (mut world, [busy, quiet, unread, added]) = (world(3).await, [0, 1, 2, 3]);
    world.fill(busy, 0..5).await;
    world.fill(quiet, 0..5).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(
        world.count("omnibox.partitions WHERE next_offset >= 0").await == 3 && world.lag().await == 0
    );
    service.stop().await;

    world.broker.add_partitions("steps", 4).await;
    world.broker.reconnect();
    for partition in [busy, quiet, unread, added] {
        world.fill(partition, 5..25).await;
        world.broker.expire("steps", partition).await;
    }
    world.fill(busy, 25..30).await;
    let lost = [(busy, 5..25), (quiet, 5..25), (unread, 0..20), (added, 0..20)];
    for handled in [5, 0] {
        let service = world.consume(world.handlers(|_| Ok(()))).await;
        eventually!(
            world.count("omnibox.partitions WHERE next_offset >= 20").await == 4 && world.lag().await == 0
        );
        assert_eq!((world.lost().await, service.stats.handled()), (lost.to_vec(), handled));
        service.stop().await;
    }
    assert_eq!(world.admin.status().await.unwrap().groups[0].lost_records, 80);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn records_that_expire_under_a_running_group_are_listed_with_no_record_after_them() {
    let world = world(1).await;
    // Each fetch brings one batch, so the one that is on its way cannot bring them all.
    let service = world.patient_group().set("max.partition.fetch.bytes", "1").started().await;
    world.fill(0, 0..5).await;
    eventually!(world.lag().await == 0);
    service.send(Signal::STOP);
    for n in 5..25 {
        world.fill(0, n..n + 1).await;
    }
    world.broker.expire("steps", 0).await;
    service.send(Signal::CONT);
    eventually!(world.number("next_offset FROM omnibox.partitions").await == 25);
    assert_eq!(world.lost().await, [(0, world.count("effects").await..25)]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_new_group_has_lost_nothing_that_expired_before_it() {
    let world = world(1).await;
    world.fill(0, 0..20).await;
    world.broker.expire("steps", 0).await;
    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.count("omnibox.partitions WHERE next_offset = 20").await == 1);
    assert_eq!(world.lost().await, []);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_group_that_the_broker_has_forgotten_goes_on_from_the_databases_offsets() {
    let world = world(4).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    world.feed(0..100).await;
    world.check_effects().await;
    service.stop().await;
    world.broker.delete_group(&world.group).await;
    assert_eq!(world.broker.committed("steps", &world.group), 0);
    world.feed(100..200).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    world.check_effects().await;
    assert_eq!(service.stats.duplicates(), 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_group_that_is_mapped_to_another_topic_has_lost_nothing_that_expired_there() {
    let world = world(1).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    world.feed(0..100).await;
    world.check_effects().await;
    service.stop().await;

    world.broker.create_topic("renamed", 1).await;
    world.broker.produce("renamed", steps(1000..1020).map(|step| step.raw())).await;
    world.broker.expire("renamed", 0).await;
    world.expect(steps(100..250)).await;
    world.broker.produce("renamed", steps(100..250).map(|step| step.raw())).await;
    let kafka = world.broker.kafka().map_topic("steps", world.broker.on_broker("renamed"));
    let builder = omnibox::Omnibox::builder(world.pool.clone(), kafka);
    let _service = Running::start(builder.consume(world.settings(), world.handlers(|_| Ok(())), ())).await;
    world.check_effects().await;
    assert_eq!(world.lost().await, []);
}
