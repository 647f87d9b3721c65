//! Handlers' transactions beside each other's, and beside the host's.

use std::time::Duration;

use omnibox::{Handlers, On, ResultExt as _, admin::MessageState::*};
use sqlx::{Postgres, pool::PoolOptions};

use super::World;
use crate::support::{Broker, Gate, Running, Step, TestDriver, eventually, keyed, step};

/// Runs each step's key as SQL, whatever comes of it.
fn careless() -> Handlers<(), Postgres> {
    Handlers::new().handle_in_transaction(On::<Step>::event("steps"), |event, tx, _| {
        Box::pin(async move {
            step("careless", event.n).apply(tx).await?;
            let _ = Postgres::execute(tx, event.key.clone()).await;
            Ok(())
        })
    })
}

impl World {
    /// Leaves these steps waiting in the database, due at once.
    async fn leave_waiting(&self, steps: Vec<Step>) {
        let count = steps.len();
        self.produce(steps).await;
        let failing = self.consume(self.handlers(|_| Err("out").transient())).await;
        eventually!(self.stored().await.len() == count);
        failing.stop().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_that_cannot_commit_is_a_failure() {
    let world = World::new().await;
    world.execute("CREATE TABLE late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)").await;
    world
        .produce([step("SELECT 1 / 0", 1), step("INSERT INTO late VALUES (1), (1)", 2), step("SELECT 1", 3)])
        .await;
    // One worker, so that each commit takes the next message's mark along.
    let service =
        Running::start(world.builder().consume(world.settings().concurrency(1), careless(), ())).await;
    eventually!(world.states().await == [Dead, Dead] && service.stats.handled() == 1);
    assert_eq!(world.effects().await["careless"], [3]);
    for dead in world.stored().await {
        let cause =
            if dead.record().key() == Some(b"SELECT 1 / 0") { "returned Ok after" } else { "late_n_key" };
        assert!(dead.error.as_ref().unwrap().contains(cause), "{:?}", dead.error);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_does_not_wait_for_the_replica_that_has_the_next_message() {
    let (world, id) = (World::on(Broker::new(), 1).await, uuid::Uuid::now_v7());
    let taken = step("b", 1).raw().header("event_id", id.to_string());
    world.broker.produce("steps", [step("a", 1).raw(), taken, step("c", 1).raw()]).await;
    let builder = world.builder().consume(world.settings().concurrency(1), world.handlers(|_| Ok(())), ());
    let service = builder.build().await.unwrap();
    let (stats, mut other) = (service.stats(), world.pool.begin().await.unwrap());
    Postgres::execute(
        &mut other,
        format!("INSERT INTO omnibox.marks SELECT 0, id, '{id}' FROM omnibox.streams"),
    )
    .await
    .unwrap();
    let watch = async {
        eventually!(stats.handled() == 1);
        other.commit().await.unwrap();
        eventually!(stats.handled() == 2);
    };
    service.run_until(watch).await.unwrap();
    assert_eq!(world.effects().await, keyed([step("a", 1), step("c", 1)]));
    assert_eq!((stats.duplicates(), stats.failures()), (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_that_outlives_its_handler_is_ended_by_the_server() {
    let world = World::new().await;
    world.produce([step("SELECT pg_sleep(600)", 1)]).await;
    let group = world.settings().timeout(Duration::from_millis(200));
    let _service = Running::start(world.builder().consume(group, careless(), ())).await;
    eventually!(world.states().await == [Dead]);
    assert_eq!(world.count("effects").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_messages_settings_do_not_reach_the_next() {
    let world = World::new().await;
    world.execute("DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET default_transaction_isolation = serializable', current_database()); END $$").await;
    world.produce((0..20).map(|n| step(n % 4, n))).await;
    let handlers = Handlers::new().handle_in_transaction(On::<Step>::event("steps"), |_, tx, _| {
        Box::pin(async move {
            let ask = "SELECT concat_ws(' ', current_setting('transaction_isolation'), current_setting('enable_seqscan'),
                current_setting('lock_timeout'), nullif(current_setting('app.tenant', true), '')), set_config('app.tenant', 'acme', true)";
            let settings: String = sqlx::query_scalar(ask).fetch_one(&mut **tx).await?;
            Ok(step(settings, 0).apply(tx).await?)
        })
    });
    let builder = world.builder_on(Postgres::pool(&world.database.url, PoolOptions::new()));
    let service = Running::start(builder.consume(world.settings().concurrency(1), handlers, ())).await;
    eventually!(service.stats.handled() == 20);
    assert_eq!(Vec::from_iter(world.effects().await.keys()), ["read committed on 0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_leave_part_of_the_pool_to_the_host() {
    let (world, gate) = (World::new().await, Gate::default());
    world.produce((0..30).map(|key| step(key, 1))).await;
    let service =
        Running::start(world.builder().relay().consume(world.settings(), gate.handlers(|_| true), ())).await;
    eventually!(gate.reached() >= 8);
    world.publish([&step("host", 1)]).await;
    world.until_passed(1).await;
    assert_eq!(gate.reached(), 8);
    gate.open();
    eventually!(service.stats.handled() == 31);
}

#[tokio::test(flavor = "multi_thread")]
async fn handlers_without_a_transaction_hold_no_connection_and_keep_to_the_concurrency() {
    let (world, gate) = (World::new().await, Gate::default());
    world.produce((0..50).map(|key| step(key, 1))).await;
    let handlers = gate.plain(|| Ok(()));
    let service =
        Running::start(world.builder().consume(world.settings().concurrency(40), handlers, ())).await;
    eventually!(gate.reached() >= 40);
    assert_eq!((world.count("omnibox.marks").await, gate.reached()), (0, 40));
    gate.open();
    eventually!(service.stats.handled() == 50);
    assert_eq!(world.count("omnibox.marks").await, 50);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_joins_a_key_whose_head_is_running_and_is_not_stranded() {
    let (world, gate) = (World::new().await, Gate::default());
    world.leave_waiting(vec![step("a", 1)]).await;
    world
        .execute(
            "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
                $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
             CREATE TRIGGER stall AFTER INSERT ON omnibox.messages EXECUTE FUNCTION stall()",
        )
        .await;
    let mut stall = world.pool.begin().await.unwrap();
    sqlx::query("SELECT pg_advisory_xact_lock(1)").execute(&mut *stall).await.unwrap();
    // A claim that lapsed on a loaded machine would add a second waiter.
    let builder = world.builder().lease(Duration::from_hours(1));
    let _service =
        Running::start(builder.consume(world.settings(), gate.handlers(|step| step.n == 1), ())).await;
    eventually!(gate.reached() == 1);

    // The record gets as far as its insert, so the running head has not locked the key's row.
    world.produce([step("a", 2)]).await;
    let waiting_for =
        |lock| format!("pg_stat_activity WHERE datname = current_database() AND wait_event = '{lock}'");
    eventually!(world.count(&waiting_for("advisory")).await == 1);
    // The head finishes, and must wait to see that record.
    gate.open();
    eventually!(world.count(&waiting_for("transactionid")).await == 1);
    stall.rollback().await.unwrap();
    eventually!(world.count("effects").await == 2);
    assert_eq!(world.effects().await["a"], [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_head_whose_claim_is_taken_over_still_runs_once() {
    let (world, gate) = (World::new().await, Gate::default());
    world.leave_waiting(vec![step("a", 1), step("a", 2)]).await;
    let builder = world.builder().lease(Duration::from_hours(1));
    let _slow = Running::start(builder.consume(
        world.settings().concurrency(1),
        gate.handlers(|step| step.n == 1),
        (),
    ))
    .await;
    eventually!(gate.reached() == 1);

    world.execute("UPDATE omnibox.holds SET due_at = now(), claim = NULL").await;
    let _other = world.consume(world.handlers(|_| Ok(()))).await;
    world.until_blocked().await;
    gate.open();
    eventually!(world.held_keys().await == 0);
    assert_eq!(world.effects().await, keyed([step("a", 1), step("a", 2)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_that_came_with_a_conflicting_mark_is_seen() {
    // After an unclean exit, records are stored in a batch; otherwise they are marked one by one.
    for reader in ["gen_random_uuid()", "NULL"] {
        let world = World::new().await;
        world.produce([step("a", 1)]).await;
        let first = world.consume(world.handlers(|_| Err("no").permanent())).await;
        eventually!(world.states().await == [Dead]);
        first.stop().await;

        // As if another replica were storing that dead message only now.
        let mut other = world.pool.begin().await.unwrap();
        for table in ["marks", "holds"] {
            world
                .execute(format!(
                    "CREATE TABLE {table} AS TABLE omnibox.{table}; DELETE FROM omnibox.{table}"
                ))
                .await;
            Postgres::execute(&mut other, format!("INSERT INTO omnibox.{table} TABLE {table}"))
                .await
                .unwrap();
        }
        world.execute(format!("UPDATE omnibox.partitions SET reader = {reader}")).await;
        world.produce([step("a", 1), step("a", 2)]).await;
        let _service = world.consume(world.handlers(|_| Ok(()))).await;
        world.until_blocked().await;
        other.commit().await.unwrap();
        eventually!(world.states().await == [Dead, Waiting]);
        assert_eq!(
            world.count("effects").await + world.count("omnibox.holds WHERE due_at IS NOT NULL").await,
            0
        );
    }
}
