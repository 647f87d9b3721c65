//! A group or a relay whose topic is no longer the one that it has been using.

use std::ops::Range;

use omnibox::{Error, Omnibox, admin::MessageState::Dead};

use super::{World, world};
use crate::{
    faults::{Service, steps},
    support::{Raw, Running, eventually},
};

const SHIFT: i64 = 17;

/// As a mirror copies them, timestamps included.
fn without_ids(numbers: Range<i64>) -> impl Iterator<Item = Raw> {
    steps(numbers).map(|step| {
        let mut raw = Raw { timestamp: Some(1_700_000_000_000 + step.n), ..step.raw() };
        raw.headers.retain(|(name, _)| name != "event_id");
        raw
    })
}

/// The group has handled 150 of the 250 records that topic `mirror` has.
async fn mirrored() -> World {
    let world = world(1).await;
    world.expect(steps(0..250)).await;
    world.broker.produce("steps", without_ids(0..150)).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.count("effects").await == 150);
    service.stop().await;
    world.broker.create_topic("mirror", 1).await;
    world.broker.produce("mirror", without_ids(0..SHIFT)).await;
    world.broker.expire("mirror", 0).await;
    world.broker.produce("mirror", without_ids(0..250)).await;
    world
}

impl World {
    async fn consume_mirror(&self) -> Running {
        let kafka = self.broker.kafka().map_topic("steps", self.broker.on_broker("mirror"));
        Running::start(Omnibox::builder(self.pool.clone(), kafka).consume(
            self.settings(),
            self.handlers(|_| Ok(())),
            (),
        ))
        .await
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn records_without_ids_are_read_on_a_mirror_only_from_translated_offsets() {
    let world = mirrored().await;
    let ended = world.consume_mirror().await.ended().await;
    assert!(matches!(&ended, Err(Error::Refused(why)) if why.contains("records without ids")), "{ended:?}");
    assert_eq!(world.count("effects").await, 150);

    world.broker.delete_group(&world.group).await;
    world.broker.set_offsets("mirror", &world.group, SHIFT + 150);
    let _service = world.consume_mirror().await;
    world.check_effects().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn what_a_cautious_translation_repeats_is_left_to_an_operator() {
    let world = mirrored().await;
    world.broker.set_offsets("mirror", &world.group, SHIFT + 145);
    let _service = world.consume_mirror().await;
    eventually!(world.broker.committed("mirror", &world.group) == SHIFT + 250);
    assert_eq!(world.states().await.iter().filter(|state| **state == Dead).count(), 5);
    assert_eq!(world.admin.discard(omnibox::admin::Queue::group(&world.group)).await.unwrap(), 5);
    world.check_effects().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn what_was_unread_in_a_topic_that_is_created_again_is_sent_again() {
    let world = world(2).await;
    let (relay, group) = (
        Service { group: None, ..Service::of(&world) }.start(),
        world.consume(world.handlers(|_| Ok(()))).await,
    );
    world.write(steps(0..100)).await;
    world.check_effects().await;
    group.stop().await;
    world.write(steps(100..200)).await;
    world.until_sent().await;

    // Its successor has no event of the topic to read.
    relay.signal(rustix::process::Signal::TERM).await.success();
    let _relay = world.relay().await;
    world.broker.delete_topic("steps").await;
    world.broker.create_topic("steps", 3).await;
    let _group = world.consume(world.handlers(|_| Ok(()))).await;
    world.check().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn what_was_unread_in_a_topic_that_is_mapped_to_another_name_is_sent_again() {
    let world = world(2).await;
    let (relay, group) = (world.relay().await, world.consume(world.handlers(|_| Ok(()))).await);
    world.write(steps(0..100)).await;
    world.check_effects().await;
    group.stop().await;
    world.write(steps(100..200)).await;
    world.until_sent().await;
    relay.stop().await;

    world.write(steps(200..300)).await;
    world.broker.create_topic("mirror", 3).await;
    let kafka = world.broker.kafka().map_topic("steps", world.broker.on_broker("mirror"));
    let _relay = Running::start(Omnibox::builder(world.pool.clone(), kafka).relay()).await;
    let _group = world.consume_mirror().await;
    world.check_effects().await;
}
