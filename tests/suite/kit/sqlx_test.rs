//! On the pool that `#[sqlx::test]` gives, beside the user's own migrations.

use omnibox::{
    Event, HandlerResult, Outbox, event_handler,
    testing::{DeliveryStatus, Kit},
};
use sqlx::{PgPool, PgTransaction};

use crate::support::{Step, step};

omnibox::handlers!(state = (), database = sqlx::Postgres);

#[event_handler(topic = "steps", event_type = "step", version = 1)]
async fn apply(event: Event<Step>, tx: &mut PgTransaction<'_>, outbox: Outbox) -> HandlerResult {
    event.apply(tx).await?;
    if event.n > 0 {
        outbox.publish(tx, &step("echo", 0)).await?;
    }
    Ok(())
}

#[sqlx::test(migrations = "tests/suite/kit/migrations")]
async fn the_kit_runs_on_the_given_pool(pool: PgPool) {
    let mut kit = Kit::new(pool.clone(), handlers(), ()).await;
    // Each closes a connection, and they outnumber those of the pool.
    for _ in 0..=pool.options().get_max_connections() {
        kit.crash_before_commit();
        kit.deliver(&step("a", 1)).await.assert(DeliveryStatus::Crashed);
    }
    let all = kit.run_until_idle().await;
    all[0].assert_handled();
    assert!(all[1].assert(DeliveryStatus::Retrying).error.as_ref().unwrap().contains("effects_pkey"));
    kit.assert_published([&step("echo", 0)]).await;
    let rows: Vec<(String, i64)> =
        sqlx::query_as("SELECT * FROM effects ORDER BY key").fetch_all(&pool).await.unwrap();
    assert_eq!(rows, [("a".into(), 1), ("echo".into(), 0)]);
}
