//! Guarantee 5, for the database's own outages.

use anyhow::Context as _;
use omnibox::{Group, Handlers, On, admin::MessageState::Dead};
use sqlx::{PgPool, Postgres, pool::PoolOptions};

use super::World;
use crate::support::{Gate, Proxy, Running, Step, TestDriver, eventually, keyed, quick_retry, step};

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_in_the_middle_of_handlers_spends_nothing() {
    let (world, gate) = (World::new().await, Gate::default());
    let proxy = Proxy::to(&world.database.url).await;
    let pool = Postgres::pool(&proxy.url, PoolOptions::new().max_connections(20));
    world.broker.create_topic("own", 1).await;

    // One handler breaks in its transaction, and one on a connection of its own, behind `anyhow`.
    let waiting = gate.clone();
    let own_connection =
        Handlers::<PgPool, _>::new().handle(On::<Step>::event("own"), move |step, context| {
            let gate = waiting.clone();
            async move {
                let mut tx = context.state.begin().await?;
                gate.pass().await;
                step.apply(&mut tx).await.context("applying")?;
                Ok(tx.commit().await?)
            }
        });
    let handlers = gate.handlers(|_| true).merge(own_connection.with_state(pool.clone()));
    let once = Group::new(&world.group).retry(quick_retry(1));
    let service = Running::start(world.builder_on(pool).relay().consume(once, handlers, ())).await;
    world.commit([step("a", 1), step("a", 2)]).await;
    world.broker.produce("own", [step("b", 1).raw()]).await;
    eventually!(gate.reached() == 2);

    proxy.set_up(false);
    eventually!(proxy.refused() > 0);
    gate.open();
    world.commit([step("a", 3)]).await;
    eventually!(proxy.refused() > 40);
    proxy.set_up(true);
    eventually!(world.count("effects").await == 4);
    assert_eq!(world.effects().await, keyed([step("a", 1), step("a", 2), step("a", 3), step("b", 1)]));
    assert_eq!(service.stats.failures(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_that_breaks_its_own_connection_is_no_outage() {
    let world = World::new().await;
    world.produce([step("a", 1)]).await;
    let handlers = Handlers::new().handle_in_transaction(On::<Step>::event("steps"), |_, tx, _| {
        Box::pin(async move {
            Ok(Postgres::execute(tx, "SELECT pg_terminate_backend(pg_backend_pid())".into()).await?)
        })
    });
    let _service = world.consume(handlers).await;
    eventually!(world.states().await == [Dead]);
    assert_eq!(world.stored().await[0].attempts, 3);
}
