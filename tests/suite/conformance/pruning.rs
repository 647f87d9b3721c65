//! What may be deleted, and what may not.

use std::time::Duration;

use omnibox::Relay;

use super::World;
use crate::support::{eventually, step};

#[tokio::test(flavor = "multi_thread")]
async fn the_log_is_pruned_only_below_every_relay() {
    let world = World::new().await;
    world.publish(&Vec::from_iter((0..2500).map(|n| step(n, n)))).await;
    assert_eq!(world.admin.prune_log(Duration::ZERO).await.unwrap(), 0, "no relay is registered");

    drop(world.builder().relay_with(Relay::new("idle")).build().await.unwrap());
    let _relay = world.relay().await;
    eventually!(world.number("max(position) FROM omnibox.relays").await == 2500);
    assert_eq!(world.admin.prune_log(Duration::ZERO).await.unwrap(), 0, "one relay has passed nothing");

    world.admin.retire(&omnibox::admin::Queue::relay("idle")).await.unwrap();
    assert_eq!(world.admin.prune_log(Duration::from_hours(1)).await.unwrap(), 0, "nothing is old");
    assert_eq!(world.admin.prune_log(Duration::ZERO).await.unwrap(), 2499);
    assert_eq!(world.number("position FROM omnibox.log").await, 2500, "the cursor's row stays");
}
