//! What the broker remembers of a group whose database has gone back.

use super::{World, world};
use crate::{
    faults::{restores, steps},
    support::{Broker, TestDatabase, eventually},
};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_dump_replaces_the_tables_under_a_running_service() {
    restores::a_dump_replaces_the_tables_on(Broker::apache()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_service_starts_on_a_backup_from_before_its_groups_first_run() {
    restores::the_backup_is_from_before_the_first_run_on(Broker::apache(), false).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_group_goes_back_no_further_than_to_the_offsets_that_it_adopted() {
    let world = world(1).await;
    world.produce(steps(0..50)).await;
    world.broker.set_offsets("steps", &world.group, 50);
    world.feed(50..100).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.broker.committed("steps", &world.group) == 100);
    service.stop().await;
    world.check_effects().await;

    let world = World::with(TestDatabase::new().await, world.broker, 0).await;
    world.expect(steps(50..100)).await;
    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    world.check_effects().await;
}
