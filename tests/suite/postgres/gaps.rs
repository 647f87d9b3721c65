//! Positions that become visible late, or never.

use std::time::Duration;

use omnibox::{Outbox, Relay};
use sqlx::{AssertSqlSafe, Postgres, pool::PoolOptions};

use super::World;
use crate::support::{Running, TestDriver, eventually, keyed, step};

#[tokio::test(flavor = "multi_thread")]
async fn order_holds_among_concurrent_writers_slow_commits_rollbacks_and_an_open_transaction() {
    const KEYS: i64 = 12;
    let world = World::new().await;
    world
        .execute(format!(
            "CREATE TABLE counters AS SELECT key, 0::bigint AS n FROM generate_series(0, {KEYS} - 1) key"
        ))
        .await;
    let service = || world.builder().relay().consume(world.settings(), world.handlers(|_| Ok(())), ());
    let _replicas = [Running::start(service()).await, Running::start(service()).await];
    let open = world.begin_with([step("late", 1)]).await;

    let pool = Postgres::pool(&world.database.url, PoolOptions::new());
    let writers = (0..8).map(|writer: i64| {
        let pool = pool.clone();
        tokio::spawn(async move {
            for turn in 0..150 {
                let luck = (writer * 1_000 + turn).wrapping_mul(2_654_435_761) >> 7;
                let mut tx = pool.begin().await.unwrap();
                let next = sqlx::query_scalar("UPDATE counters SET n = n + 2 WHERE key = $1 RETURNING n");
                let n: i64 = next.bind(luck % KEYS).fetch_one(&mut *tx).await.unwrap();
                Outbox::new().publish(&mut tx, &step(luck % KEYS, n - 1)).await.unwrap();
                Outbox::new().publish(&mut tx, &step(luck % KEYS, n)).await.unwrap();
                if luck % 11 == 0 {
                    sqlx::query("SELECT pg_sleep(0.03)").execute(&mut *tx).await.unwrap();
                }
                if luck % 7 == 0 { tx.rollback().await } else { tx.commit().await }.unwrap();
            }
        })
    });
    futures_util::future::try_join_all(writers).await.unwrap();
    let counters = Postgres::pairs(&pool, "SELECT key::text, n FROM counters".into()).await;
    let mut committed: Vec<_> =
        counters.iter().flat_map(|(key, last)| (1..=*last).map(move |n| step(key, n))).collect();
    assert!((1500..2300).contains(&committed.len()), "some must commit, and some roll back");

    // The open transaction has delayed nobody.
    eventually!(world.count("effects").await >= committed.len() as i64);
    open.commit().await.unwrap();
    world.commit([step("late", 2)]).await;
    committed.extend([step("late", 1), step("late", 2)]);
    assert_eq!(world.delivered(committed.len()), keyed(committed.clone()));
    eventually!(world.count("effects").await >= committed.len() as i64);
    assert_eq!(world.effects().await, keyed(committed));
    eventually!(world.count("omnibox.gaps").await == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writer_owns_a_transaction_id_before_it_draws_a_position() {
    let world = World::new().await;
    let default = "SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = 'omnibox.log'::regclass AND adnum = 1";
    let default: String = sqlx::query_scalar(default).fetch_one(&world.pool).await.unwrap();
    // A sequence takes an id by itself now and then, when it writes to the WAL.
    for _ in 0..3 {
        let draw = AssertSqlSafe(format!("SELECT {default}"));
        let mut tx = world.pool.begin().await.unwrap();
        sqlx::query(draw).execute(&mut *tx).await.unwrap();
        let owned =
            sqlx::query_scalar("SELECT pg_current_xact_id_if_assigned() IS NOT NULL").fetch_one(&mut *tx);
        assert_eq!(owned.await.ok(), Some(true));
    }
    assert_eq!(world.number("cache_size FROM pg_sequences WHERE sequencename = 'log_position'").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn gaps_beyond_a_full_page_are_read_before_anything_newer() {
    let world = World::new().await;
    let relay = world.relay().await;
    let big = world.begin_with((0..3000).map(|n| step(n, 0))).await;
    world.commit([step("between", 0)]).await;
    let small = world.begin_with([step("a", 1)]).await;
    world.commit([step("between", 1)]).await;
    world.until_passed(3003).await;
    relay.stop().await;

    // All of this is there at the next read, which the first gap alone more than fills.
    big.commit().await.unwrap();
    small.commit().await.unwrap();
    world.commit([step("a", 2), step(2999, 1)]).await;
    let _relay = world.relay().await;
    let delivered = world.delivered(3005);
    assert_eq!((&delivered["a"], &delivered["2999"]), (&vec![1, 2], &vec![0, 1]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gap_is_forgotten_on_proof_of_a_rollback_and_not_before() {
    let world = World::new().await;
    let relay = world.relay().await;
    let slow = world.begin_with([step("slow", 1)]).await;
    world.commit([step("a", 1)]).await;
    let doomed = world.begin_with([step("doomed", 1)]).await;
    for n in 2..=20 {
        world.commit([step("a", n)]).await;
        world.until_passed(n + 2).await;
    }
    doomed.rollback().await.unwrap();
    relay.stop().await;

    let relay = world.relay().await;
    for n in 21..=23 {
        world.commit([step("a", n)]).await;
        world.until_passed(n + 2).await;
    }
    assert_eq!(world.count("omnibox.gaps WHERE low = 1").await, 1);
    slow.commit().await.unwrap();
    eventually!(relay.stats.relayed() == 4 && world.count("omnibox.gaps").await == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn gaps_under_a_long_transaction_are_not_probed_until_it_ends() {
    let world = World::new().await;
    let relay = world.relay().await;
    let mut long = world.begin_with([step("a", 1)]).await;
    world
        .execute(
            "SELECT nextval('omnibox.log_position'), omnibox.publish('steps', 'step', json_build_object('key', n::text, 'n', 0))
             FROM generate_series(1, 6000) n",
        )
        .await;
    // More gaps than one read covers: were they all probed, nothing newer would be read.
    eventually!(relay.stats.relayed() == 6000);
    for n in 1..=3 {
        world.commit([step("b", n)]).await;
        world.until_passed(12_001 + n).await;
    }
    assert_eq!(world.count("omnibox.gaps").await, 6000);

    // Its key's next event commits before the relay looks again.
    sqlx::raw_sql(
        "COMMIT; SELECT omnibox.publish('steps', 'step', '{\"key\": \"a\", \"n\": 2}', 'a'); COMMIT; BEGIN",
    )
    .execute(&mut *long)
    .await
    .unwrap();
    drop(long);
    assert_eq!(world.delivered(6005)["a"], [1, 2]);
    eventually!(world.count("omnibox.gaps").await == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn pruning_spares_an_event_that_has_filled_a_gap() {
    let world = World::new().await;
    let relay = world.relay().await;
    world.commit([step("a", 1)]).await;
    let slow = world.begin_with([step("slow", 1)]).await;
    world.commit([step("a", 2), step("a", 3)]).await;
    world.until_passed(4).await;
    relay.stop().await;
    slow.commit().await.unwrap();

    assert_eq!(world.admin.prune_log(Duration::ZERO).await.unwrap(), 1);
    let _relay = world.relay().await;
    assert_eq!(world.delivered(4)["slow"], [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_does_not_register_while_a_pruner_is_at_work() {
    let world = World::new().await;
    let _relay = world.relay().await;
    world.commit([step("a", 1), step("a", 2)]).await;
    world.until_passed(2).await;
    let mut blocker = world.pool.begin().await.unwrap();
    sqlx::query("SELECT FROM omnibox.log FOR UPDATE").execute(&mut *blocker).await.unwrap();
    let admin = world.admin.clone();
    let pruner = tokio::spawn(async move { admin.prune_log(Duration::ZERO).await });
    world.until_blocked().await;

    let registering = tokio::spawn(world.builder().relay_with(Relay::new("new")).build());
    eventually!(
        world.count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'").await
            == 1
    );
    blocker.rollback().await.unwrap();
    assert_eq!(pruner.await.unwrap().unwrap(), 1);
    assert!(registering.await.unwrap().is_ok());
}
