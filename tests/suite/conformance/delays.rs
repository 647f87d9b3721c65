//! Events that wait for their time, and cancelling them.

use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use omnibox::{Draft, Outbox};
use uuid::Uuid;

use super::World;
use crate::support::{eventually, step};

fn draft(n: i64) -> Draft {
    Draft::new(&step("a", n)).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_leaves_no_sooner_than_it_is_due_and_holds_nothing_back() {
    let (world, delay) = (World::new().await, Duration::from_millis(700));
    let _relay = world.relay().await;
    let began = Instant::now();
    let distant = draft(0).deliver_at("9999-12-31T23:59:59Z".parse().unwrap());
    world
        .publish([distant, draft(0).delay(Duration::from_hours(876_000)), draft(2).delay(delay), draft(1)])
        .await;
    eventually!(world.logged().await == 2);
    // SQLite's clock has whole milliseconds.
    assert!(began.elapsed() >= delay - Duration::from_millis(2));
    assert_eq!(world.delivered(2)["a"], [1, 2]);
    assert_eq!(world.delayed().await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_move_each_event_once_in_due_order() {
    let (world, start) = (World::new().await, Utc::now() + TimeDelta::seconds(1));
    let _replicas = [world.relay().await, world.relay().await, world.relay().await];
    // The latest are published first. Ten at a time share a due time, and keep their call order.
    let numbers = (0..100).rev().flat_map(|tens| tens * 10..tens * 10 + 10);
    world.publish(numbers.map(|n| draft(n).deliver_at(start + TimeDelta::microseconds(n / 10 * 250)))).await;
    assert_eq!(world.delivered(1000)["a"], Vec::from_iter(0..1000));
    assert_eq!((world.logged().await, world.delayed().await), (1000, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_holds_if_it_commits_and_says_whether_it_was_in_time() {
    let (world, outbox) = (World::new().await, Outbox::new());
    let [cancelled, spared] = [Uuid::now_v7(), Uuid::now_v7()];
    world
        .publish([draft(0).id(cancelled).delay(Duration::ZERO), draft(1).id(spared).delay(Duration::ZERO)])
        .await;

    let mut tx = world.pool.begin().await.unwrap();
    assert!(outbox.cancel(&mut tx, spared).await.unwrap());
    tx.rollback().await.unwrap();
    let mut tx = world.pool.begin().await.unwrap();
    assert!(outbox.cancel(&mut tx, cancelled).await.unwrap());
    assert!(!outbox.cancel(&mut tx, cancelled).await.unwrap());
    tx.commit().await.unwrap();

    let _relay = world.relay().await;
    assert_eq!(world.delivered(1)["a"], [1]);
    assert!(!outbox.cancel(&mut world.pool.begin().await.unwrap(), spared).await.unwrap(), "it has left");
    assert_eq!(world.logged().await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_race_an_event_is_either_cancelled_or_sent() {
    let (world, outbox) = (World::new().await, Outbox::new());
    let _relay = world.relay().await;
    let mut tx = world.pool.begin().await.unwrap();
    let drafts = (0..400).map(|n| draft(n).delay(Duration::from_micros(n.unsigned_abs() * 200)));
    let published = outbox.publish_all(&mut tx, drafts).await.unwrap();
    tx.commit().await.unwrap();

    let mut too_late = Vec::new();
    for (n, event) in (0..).zip(published) {
        let mut tx = world.pool.begin().await.unwrap();
        if !outbox.cancel(&mut tx, event.id).await.unwrap() {
            too_late.push(n);
        }
        tx.commit().await.unwrap();
    }
    world.publish([draft(400)]).await;
    too_late.push(400);
    assert_eq!(world.logged().await, too_late.len() as i64);
    assert_eq!(world.delivered(too_late.len())["a"], too_late);
}
