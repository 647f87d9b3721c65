//! Idempotency keys and delays beside other transactions.

use std::time::Duration;

use omnibox::{Draft, Error, Outbox};

use super::World;
use crate::support::{Running, TestDriver as _, eventually, step};

fn draft(n: i64) -> Draft {
    Draft::new(&step("a", n)).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeat_waits_for_the_first_writers_outcome() {
    let (world, outbox) = (World::new().await, Outbox::new());
    for (commits, from_sql) in [(true, false), (false, false), (true, true), (false, true)] {
        let key = format!("{commits} {from_sql}");
        let (mut first, mut second) = (world.pool.begin().await.unwrap(), world.pool.begin().await.unwrap());
        let winner = outbox.publish(&mut first, draft(1).idempotency_key(&key)).await.unwrap();
        let repeat = async {
            if from_sql {
                let sql = "SELECT id, omnibox.was_repeat()
                           FROM omnibox.publish('steps', 'step', '1', idempotency_key => $1) AS id";
                return sqlx::query_as(sql).bind(&key).fetch_one(&mut *second).await.unwrap();
            }
            let published = outbox.publish(&mut second, draft(1).idempotency_key(&key)).await.unwrap();
            (published.id, published.repeated)
        };
        let end = async {
            world.until_blocked().await;
            if commits { first.commit().await } else { first.rollback().await }.unwrap();
        };
        let ((id, repeated), ()) = tokio::join!(repeat, end);
        assert_eq!((id == winner.id, repeated), (commits, commits));
        step("a", 1).apply(&mut second).await.unwrap();
        second.commit().await.unwrap();
    }
    assert_eq!((world.logged().await, world.count("effects").await), (4, 4));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_taken_after_the_snapshot_is_a_serialization_failure_and_then_a_repeat() {
    let (world, outbox) = (World::new().await, Outbox::new());
    for begin in [
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM effects",
        "BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT FROM effects",
    ] {
        let keyed = || draft(1).idempotency_key(begin);
        let mut early = world.pool.begin_with(begin).await.unwrap();
        let first = outbox.publish_standalone(&world.pool, keyed()).await.unwrap();
        let Err(Error::Database(failure)) = outbox.publish(&mut early, keyed()).await else {
            panic!("no failure")
        };
        assert_eq!(failure.as_database_error().unwrap().code().unwrap(), "40001");
        early.rollback().await.unwrap();

        let mut again = world.pool.begin_with(begin).await.unwrap();
        let repeat = outbox.publish(&mut again, keyed()).await.unwrap();
        assert_eq!((repeat.id, repeat.repeated), (first.id, true));
        again.commit().await.unwrap();
    }
    assert_eq!(world.logged().await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_cancel_holds_back_its_own_event_only() {
    let world = World::new().await;
    let held = Outbox::new().publish_standalone(&world.pool, draft(1).delay(Duration::ZERO)).await.unwrap();
    world.publish([draft(2).delay(Duration::ZERO)]).await;
    let mut tx = world.pool.begin().await.unwrap();
    let cancel = || sqlx::query_scalar::<_, bool>("SELECT omnibox.cancel($1)").bind(held.id);
    assert!(cancel().fetch_one(&mut *tx).await.unwrap());

    let _relay = world.relay().await;
    assert_eq!(world.delivered(1)["a"], [2]);
    tx.rollback().await.unwrap();
    assert_eq!(world.delivered(2)["a"], [2, 1]);
    assert!(!cancel().fetch_one(&world.pool).await.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn events_that_are_not_due_are_never_read() {
    let world = World::new().await;
    world
        .execute(
            "INSERT INTO omnibox.delayed (due_at, event_id, occurred_at, version, topic, event_type)
             SELECT now() + interval '1 day', gen_random_uuid(), now(), 1, 'steps', 't' FROM generate_series(1, 30000)",
        )
        .await;
    let pool = sqlx::Postgres::pool(&world.database.url, Default::default());
    let relay = Running::start(world.builder_on(pool.clone()).relay()).await;
    let (outbox, mut tx) = (Outbox::new(), pool.begin().await.unwrap());
    let published =
        outbox.publish_all(&mut tx, [0, 1].map(|n| draft(n).delay(Duration::ZERO))).await.unwrap();
    assert!(outbox.cancel(&mut tx, published[0].id).await.unwrap());
    tx.commit().await.unwrap();
    assert_eq!(world.delivered(1)["a"], [1]);

    // A connection reports its counts when it closes.
    relay.stop().await;
    pool.close().await;
    let counts = "FROM pg_stat_user_tables WHERE relname = 'delayed'";
    eventually!(world.number(&format!("n_tup_del {counts}")).await == 2);
    assert!(world.number(&format!("seq_tup_read + idx_tup_fetch {counts}")).await < 1000);
}

#[tokio::test(flavor = "multi_thread")]
async fn events_fall_due_whatever_form_the_pool_gives_times() {
    let world = World::new().await;
    let options = sqlx::postgres::PgPoolOptions::new().after_connect(|connection, _| {
        Box::pin(sqlx::Postgres::execute(
            connection,
            "SET TIME ZONE 'Europe/Berlin'; SET DateStyle = German".into(),
        ))
    });
    let _relay =
        Running::start(world.builder_on(sqlx::Postgres::pool(&world.database.url, options)).relay()).await;
    // Berlin's offset then had seconds.
    let long_ago = draft(1).deliver_at("0001-01-01T00:00:00Z".parse().unwrap());
    world.publish([long_ago, draft(2).delay(Duration::ZERO)]).await;
    assert_eq!(world.delivered(2)["a"], [1, 2]);
}
