//! What is stored costs the messages that flow nothing. `bench/run load` times the same at full size.

use omnibox::{Relay, ResultExt as _, Retry, Transport, admin::MessageState::Dead};

use super::{Db, World};
use crate::{
    hostile::{record, work::Metered as _},
    support::{MemoryQueue, Running, eventually, step},
};

const SEEDED: i64 = 100_000;

/// Copies the one stored message, with this lane and state.
async fn seed(world: &World, lane: &str, state: &str) {
    let same =
        "queue, attempts, failures, stored_at, topic, key, value, headers, source_partition, source_offset,
        mark, event_type, quiet";
    world
        .execute(format!(
            "INSERT INTO omnibox.messages (lane, state, {same})
             WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {SEEDED})
             SELECT {lane}, '{state}', {same} FROM numbers, (SELECT * FROM omnibox.messages LIMIT 1) AS first; {}",
            Db::REPORT
        ))
        .await;
}

/// Beside what is seeded, healthy keys flow, some fail once and are drained, and more arrive for the dead key.
async fn work_beside(seeding: impl AsyncFnOnce(&World)) {
    let world = World::new().await;
    let handlers = world.handlers(|step| match (&*step.key, step.n % 10, step.attempt()) {
        ("dead", ..) => Err("never").permanent(),
        (_, 0, 1) => Err("not yet".into()),
        _ => Ok(()),
    });
    let queue = world.queue([], |step| record(step, "step")).await;
    queue.push(record(&step("dead", 0), "step"));
    let first = world.consume_from(queue, world.settings(), handlers.clone()).await;
    eventually!(world.states().await == [Dead]);
    first.stop().await;
    seeding(&world).await;

    let queue = world.queue((0..100).map(|n| step(n % 7, n)), |step| record(step, "step")).await;
    (1..=10).for_each(|n| queue.push(record(&step("dead", n), "step")));
    let work = Db::work(&world, async |pool| {
        let source = Transport::from_source(queue.clone());
        // The gauges count stored messages once in each lease, or minute. That is not the messages' work.
        let builder = world.builder_on(pool).lease(std::time::Duration::from_mins(1));
        let service = Running::start(builder.consume_from(source, world.settings(), handlers, ())).await;
        eventually!(service.stats.handled() == 100 && queue.acknowledged().len() == 110);
        service.stop().await;
    });
    let work = work.await;
    assert!((1..SEEDED / 2).contains(&work), "{work}");
    assert_eq!(world.count("omnibox.messages").await, SEEDED + 11);
    world.check_effects().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_behind_a_dead_key_are_not_read() {
    work_beside(async |world| seed(world, "lane", "waiting").await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_are_dead_not_due_or_waiting_for_another_binary_are_not_read() {
    work_beside(async |world| {
        seed(world, Db::LANE_OF_N, "waiting").await;
        let holds = [("", "NULL"), ("", "'2999-01-01T00:00:00+00:00'"), ("steps 2 step", "'2000-01-01T00:00:00+00:00'")];
        for (third, (needs, due_at)) in holds.into_iter().enumerate() {
            world
                .execute(format!(
                    "INSERT INTO omnibox.holds (queue, lane, needs, due_at)
                     SELECT queue, lane, '{needs}', {due_at} FROM omnibox.messages WHERE id > 1 AND id % 3 = {third};
                     {}",
                    Db::REPORT
                ))
                .await;
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_keeps_the_order_of_held_keys_that_it_has_yet_to_load() {
    let (world, sent) = (World::new().await, MemoryQueue::default());
    let relay = || Relay::default().retry(Retry::attempts(1)).publisher(sent.clone());
    let round = |keys: std::ops::Range<i64>, n| Vec::from_iter(keys.map(|key| step(key, n)));
    world.publish(&round(0..10, 0)).await;
    let refusing = Running::start(world.builder().relay_with(relay().filter(|_| panic!("no")))).await;
    eventually!(world.dead().await == 10);
    refusing.stop().await;
    world
        .execute(format!(
            "INSERT INTO omnibox.holds (queue, lane, needs)
             WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {SEEDED})
             SELECT queue, {}, '' FROM numbers, omnibox.relays",
            Db::LANE_OF_N
        ))
        .await;

    world.publish(&round(0..20, 1)).await;
    let _relay = Running::start(world.builder().relay_with(relay())).await;
    world.until_sent().await;
    assert_eq!((sent.records().len(), world.unsent().await.len()), (10, 20));
}
