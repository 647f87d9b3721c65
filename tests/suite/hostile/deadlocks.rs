//! Handlers that wait for each other's rows. SQLite has one writer, so it has none.

use std::sync::Arc;

use omnibox::{Handlers, On};
use sqlx::Postgres;
use tokio::sync::watch;

use super::record;
use crate::support::{Step, World, quick_retry, step};

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Wrapped(sqlx::Error);

#[tokio::test(flavor = "multi_thread")]
async fn handlers_that_deadlock_are_both_applied_and_spend_nothing() {
    let world = World::<Postgres>::new().await;
    world.execute("CREATE TABLE accounts AS SELECT generate_series(0, 1) AS id, 0::bigint AS moves").await;
    let locked = Arc::new(watch::Sender::new(0));
    let handlers = Handlers::new().handle_in_transaction(On::<Step>::event("steps"), move |step, tx, _| {
        let locked = locked.clone();
        Box::pin(async move {
            step.apply(tx).await?;
            for id in [step.n % 2, 1 - step.n % 2] {
                let update = sqlx::query("UPDATE accounts SET moves = moves + 1 WHERE id = $1").bind(id);
                update.execute(&mut **tx).await.map_err(Wrapped)?;
                locked.send_modify(|count| *count += 1);
                locked.subscribe().wait_for(|count| *count >= 2).await?;
            }
            Ok(())
        })
    });
    let queue = world.queue([step("a", 0), step("b", 1), step("a", 2)], |step| record(step, "step")).await;
    let service = world.consume_from(queue, world.settings().retry(quick_retry(1)), handlers).await;
    world.check_effects().await;
    assert_eq!((world.number("sum(moves) FROM accounts").await, service.stats.failures() > 0), (6, true));
}
