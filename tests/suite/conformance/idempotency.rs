//! A repeat publishes nothing, and learns the first event's id.

use std::time::Duration;

use futures_util::future::join_all;
use omnibox::{Draft, Outbox};
use uuid::Uuid;

use super::World;
use crate::support::{eventually, step};

fn keyed(n: i64, key: &str) -> Draft {
    Draft::new(&step("a", n)).unwrap().idempotency_key(key)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeat_returns_the_first_id_and_the_transaction_goes_on() {
    let (world, outbox) = (World::new().await, Outbox::new());
    let mut tx = world.pool.begin().await.unwrap();
    outbox.publish(&mut tx, keyed(0, "k")).await.unwrap();
    tx.rollback().await.unwrap();
    let first = outbox.publish_standalone(&world.pool, keyed(1, "k")).await.unwrap();
    assert!(!first.repeated, "a rollback frees the key");

    let mut tx = world.pool.begin().await.unwrap();
    for repeat in [keyed(0, "k"), keyed(0, "k").id(first.id), keyed(0, "k").delay(Duration::ZERO)] {
        let repeat = outbox.publish(&mut tx, repeat).await.unwrap();
        assert_eq!((repeat.id, repeat.repeated), (first.id, true));
    }
    let plain = Draft::new(&step("a", 3)).unwrap();
    let batch = [keyed(2, "z"), keyed(0, "k"), plain, keyed(0, "z"), keyed(4, "b"), keyed(0, "k")];
    let all = outbox.publish_all(&mut tx, batch).await.unwrap();
    assert_eq!(Vec::from_iter(all.iter().map(|it| it.repeated)), [false, true, false, true, false, true]);
    assert_eq!([all[1].id, all[3].id, all[5].id], [first.id, all[0].id, first.id]);
    tx.commit().await.unwrap();

    assert_eq!((world.logged().await, world.delayed().await), (4, 0));
    let _relay = world.relay().await;
    assert_eq!(world.delivered(4)["a"], [1, 2, 3, 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_longest_key_is_taken_once_per_topic() {
    let world = World::new().await;
    // Random, so that the index cannot compress it.
    let random =
        |length| String::from_iter((0..64).map(|_| Uuid::new_v4().simple().to_string()))[..length].to_owned();
    let (key, topics) = (random(2048), [random(249), random(249)]);
    for repeated in [false, true] {
        for topic in topics.clone() {
            let draft = Draft::json(topic, "t", 1, &1).unwrap().idempotency_key(&key);
            assert_eq!(
                Outbox::new().publish_standalone(&world.pool, draft).await.unwrap().repeated,
                repeated
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn of_writers_that_race_over_keys_in_any_order_one_wins_each() {
    let world = World::new().await;
    let writers = (0..6).map(async |writer| {
        let mut numbers = Vec::from_iter(0..300);
        numbers.rotate_left(writer * 50);
        let mut tx = world.pool.begin().await.unwrap();
        let drafts = numbers.iter().map(|&n| keyed(n, &n.to_string()));
        let mut published = Outbox::new().publish_all(&mut tx, drafts).await.unwrap();
        step("writer", 0).apply(&mut tx).await.unwrap();
        tx.commit().await.unwrap();
        published.rotate_right(writer * 50);
        published
    });
    let results = join_all(writers).await;
    for n in 0..300 {
        assert!(results.iter().all(|published| published[n].id == results[0][n].id));
        assert_eq!(results.iter().filter(|published| !published[n].repeated).count(), 1);
    }
    assert_eq!((world.logged().await, world.count("effects").await), (300, 6));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_is_pruned_by_its_age_since_its_event_was_due() {
    let world = World::new().await;
    let waiting = || keyed(0, "waiting").delay(Duration::from_hours(1));
    world.publish((0..2500).map(|n| keyed(n, &n.to_string())).chain([waiting()])).await;
    assert_eq!(world.admin.prune_idempotency_keys(Duration::from_hours(1)).await.unwrap(), 0);
    assert_eq!(world.admin.prune_idempotency_keys(Duration::MAX).await.unwrap(), 0);
    let mut pruned = 0;
    eventually!({
        pruned += world.admin.prune_idempotency_keys(Duration::ZERO).await.unwrap();
        pruned == 2500
    });
    assert!(!Outbox::new().publish_standalone(&world.pool, keyed(0, "0")).await.unwrap().repeated);
    assert!(Outbox::new().publish_standalone(&world.pool, waiting()).await.unwrap().repeated);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_tenant_has_its_own_keys_and_one_with_no_tenant_matches_any() {
    let world = World::new().await;
    let publish = async |draft| Outbox::new().publish_standalone(&world.pool, draft).await.unwrap();
    let of = |tenant, key| keyed(0, key).tenant_id(tenant);
    let (north, south) = (publish(of("north", "invoice-1")).await, publish(of("south", "invoice-1")).await);
    assert!(!north.repeated && !south.repeated && north.id != south.id);
    let without = publish(keyed(0, "invoice-2")).await;
    let global =
        |tenant| Draft::new(&step("a", 0)).unwrap().tenant_id(tenant).global_idempotency_key("invoice-3");
    let for_all = publish(global("north")).await;
    for (repeat, first) in [
        (of("south", "invoice-1"), south.id),
        (of("north", "invoice-1"), north.id),
        (keyed(0, "invoice-1"), north.id),
        (of("south", "invoice-2"), without.id),
        (global("south"), for_all.id),
        (of("south", "invoice-3"), for_all.id),
    ] {
        let repeat = publish(repeat).await;
        assert_eq!((repeat.repeated, repeat.id), (true, first));
    }
    world.publish(["north", "south", "north"].map(|tenant| of(tenant, "invoice-4"))).await;
    assert_eq!(world.logged().await, 6);
}
