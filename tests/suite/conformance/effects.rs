//! Guarantee 3: effects once.

use super::World;
use crate::support::{eventually, keyed, step};

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_comes_again_is_applied_once() {
    let world = World::new().await;
    world.publish([&step("a", 1), &step("b", 1)]).await;
    let _relay = world.relay().await;
    world.produce([step("c", 1), step("c", 1), step("c", 2), step("c", 1)]).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(service.stats.handled() + service.stats.duplicates() == 6);
    assert_eq!(world.effects().await, keyed([step("a", 1), step("b", 1), step("c", 1), step("c", 2)]));
    service.stop().await;
}
