//! What may be deleted, and what may not.

use std::time::Duration;

use omnibox::Relay;

use super::World;
use crate::support::{Broker, Raw, eventually, step};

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

#[tokio::test(flavor = "multi_thread")]
async fn a_mark_stays_until_a_week_before_the_oldest_record() {
    const DAY: i64 = 24 * 60 * 60 * 1000;
    let (world, now) = (World::on(Broker::new(), 2).await, chrono::Utc::now().timestamp_millis());
    let aged = |n, days: i64| Raw { timestamp: Some(now - days * DAY), ..step("a", n).raw() };
    world.broker.produce("steps", [aged(1, 30), aged(2, 20), aged(3, 12), aged(4, 0)]).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(service.stats.handled() == 4);
    world.admin.prune_marks(&world.group, world.broker.kafka()).await.unwrap();
    assert_eq!(world.count("omnibox.marks").await, 4);

    // The same topic, later: what is older than 14 days has expired.
    let later = Broker::new();
    later.create_topic("steps", 2).await;
    later.produce("steps", [aged(5, 14), aged(6, 1)]).await;
    world.admin.prune_marks(&world.group, later.kafka()).await.unwrap();
    assert_eq!(world.number("min(sent_at) FROM omnibox.marks").await, now - 20 * DAY);
    assert_eq!(world.count("omnibox.marks").await, 3);
}
