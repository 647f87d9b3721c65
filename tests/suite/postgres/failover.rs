//! A database that goes back in time beneath a running relay.

use std::time::Duration;

use omnibox::{Error, Omnibox};

use super::World;
use crate::support::{Running, eventually, step};

impl World {
    /// What a lagging replica has, once it is promoted and has taken these writes.
    async fn fail_over(&self, last_kept: i64, key: &str, writes: i64, cursor: &str) {
        self.execute(format!(
            "BEGIN;
             DELETE FROM omnibox.log WHERE position > {last_kept};
             INSERT INTO omnibox.log (position, topic, event_type, key, payload)
             SELECT {last_kept} + n, 'steps', 'step', '{key}', json_build_object('key', '{key}', 'n', n)
             FROM generate_series(1, {writes}) n;
             SELECT setval('omnibox.log_position', {last_kept} + {writes});
             {cursor};
             COMMIT"
        ))
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn positions_that_are_drawn_again_beneath_the_cursor_are_relayed() {
    let world = World::new().await;
    // With so long a lease nothing is saved while nothing is read, so only a read can notice.
    let _relay = Running::start(world.builder().lease(Duration::from_hours(1)).relay()).await;
    world.commit([step("a", 1)]).await;
    world.until_passed(1).await;
    world.execute("CREATE TABLE replica AS TABLE omnibox.relays").await;
    world.commit([step("a", 2), step("a", 3)]).await;
    world.until_passed(3).await;

    world.fail_over(1, "b", 2, "DELETE FROM omnibox.relays; INSERT INTO omnibox.relays TABLE replica").await;
    assert_eq!(world.delivered(5)["b"], [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cursor_is_not_saved_past_an_event_that_is_gone() {
    let world = World::new().await;
    let relay = Running::start(world.builder().lease(Duration::from_hours(1)).relay()).await;
    world.commit([step("a", 1)]).await;
    world.until_passed(1).await;

    // The save of the next events is kept back until the log has changed beneath it.
    let mut blocker = world.pool.begin().await.unwrap();
    sqlx::query("LOCK TABLE omnibox.relays IN SHARE MODE").execute(&mut *blocker).await.unwrap();
    world.commit([step("a", 2), step("a", 3)]).await;
    eventually!(relay.stats.relayed() == 3);
    world.until_blocked().await;
    let rewind = "DELETE FROM omnibox.log WHERE position > 1;
        INSERT INTO omnibox.log (position, topic, event_type, key, payload)
        SELECT 1 + n, 'steps', 'step', 'b', json_build_object('key', 'b', 'n', n) FROM generate_series(1, 2) n";
    sqlx::raw_sql(rewind).execute(&mut *blocker).await.unwrap();
    blocker.commit().await.unwrap();
    assert_eq!(world.delivered(5)["b"], [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn events_whose_save_as_waiting_was_lost_are_read_again() {
    let world = World::mocked().await;
    let small = world.broker.kafka().set("message.max.bytes", "1000");
    let _relay =
        Running::start(Omnibox::builder(world.pool.clone(), small).lease(Duration::from_secs(3)).relay())
            .await;
    world.commit([step("a", 1)]).await;
    world.until_passed(1).await;
    world.execute("CREATE TABLE replica AS TABLE omnibox.relays").await;
    world.commit([step("k".repeat(2000), 1)]).await;
    eventually!(world.dead().await == 1);

    let lose_the_save = "DELETE FROM omnibox.messages; DELETE FROM omnibox.holds;
        DELETE FROM omnibox.relays; INSERT INTO omnibox.relays TABLE replica";
    world.fail_over(2, "b", 1, lose_the_save).await;
    world.until_passed(3).await;
    assert_eq!(world.unsent().await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sequence_below_the_cursor_stops_everything_until_the_named_repair() {
    let world = World::new().await;
    let relay = world.relay().await;
    world.commit((1..=5).map(|n| step("a", n))).await;
    world.until_passed(5).await;
    world.admin.prune_log(Duration::ZERO).await.unwrap();
    world.execute("ALTER SEQUENCE omnibox.log_position RESTART").await;
    world.commit([step("a", 6), step("a", 7)]).await;

    let stopped = relay.ended().await.unwrap_err().to_string();
    // The sequence catches up, as writers go on, and that mends nothing.
    world.execute("SELECT setval('omnibox.log_position', 5)").await;
    world.commit([step("a", 8)]).await;
    assert!(matches!(world.builder().relay().build().await, Err(Error::SequenceBehind { .. })));
    assert!(matches!(world.admin.prune_log(Duration::ZERO).await, Err(Error::SequenceBehind { .. })));
    world.execute(stopped.rsplit('`').nth(1).unwrap()).await;
    world.commit([step("a", 9)]).await;
    let _relay = world.relay().await;
    assert_eq!(world.delivered(9)["a"], Vec::from_iter(1..=9));
}
