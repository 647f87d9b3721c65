//! Servers and databases that are not set up as most are.

use omnibox::admin::MessageState::Dead;
use sqlx::Postgres;

use super::{World, cluster::Cluster};
use crate::support::{Broker, TestDatabase, TestDriver as _, eventually, step};

#[tokio::test(flavor = "multi_thread")]
async fn the_doctor_names_a_prepared_transaction() {
    let cluster = Cluster::start().await;
    let world = World::at(&cluster.url).await;
    world.execute("ALTER SYSTEM SET max_prepared_transactions = 1").await;
    cluster.start_again().await;
    let prepare = "BEGIN; INSERT INTO effects DEFAULT VALUES; PREPARE TRANSACTION 'it''s open'";
    Postgres::execute(&mut world.pool.acquire().await.unwrap(), prepare.into()).await.unwrap();
    eventually!(world.problems().await.contains("ROLLBACK PREPARED 'it''s open'"));
}

#[tokio::test(flavor = "multi_thread")]
async fn any_record_is_stored_in_a_database_that_lacks_its_letters() {
    let cluster = Cluster::start().await;
    cluster
        .run(
            "psql",
            &[
                "--command",
                "CREATE DATABASE shop ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0",
                &cluster.url,
            ],
        )
        .await;
    let world = World::with(TestDatabase::at(&cluster.database()), Broker::mocked(), 1).await;
    let records = [
        step("anna", 1).raw().value(r#"{"key": "anna", "n": "9 €"}"#),
        step("b", 1).raw().header("event_type", "€").header("event_id", "€\0"),
        step("c", 1).raw().header("id", "€").header("schema_version", "€"),
        step("d", 1).raw(),
    ];
    world.broker.produce("steps", records.clone()).await;
    let _service = world.consume(world.handlers(|_| Err(omnibox::HandlerError::permanent("no €")))).await;
    eventually!(world.broker.committed("steps", &world.group) == 4);
    let stored = world.stored().await;
    assert!(records.iter().all(|raw| stored.iter().any(|it| it.record().value() == raw.value.as_deref())));
    assert!(stored.iter().any(|it| it.state == Dead && it.record().key() == Some(b"anna")));
}
