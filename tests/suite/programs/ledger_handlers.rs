//! The ledger's handler is an ordinary function: a test calls it with no broker and no running service.

#[path = "../../../examples/ledger"]
mod example {
    pub(super) mod entries;
    pub(super) mod events;
    #[allow(dead_code, reason = "only the service mounts the set")]
    pub(super) mod handlers;
}
#[path = "../../../examples/common/tables.rs"]
mod tables;

use example::{entries, events::PaymentReceived, handlers::post_entry};
use futures_util::future::try_join_all;
use omnibox::{Admin, Event, Outbox};
use sqlx::Postgres;

use crate::support::{TestDatabase, TestDriver as _};

fn payment(amount: i64) -> Event<PaymentReceived> {
    Event::new(PaymentReceived { account: "ada".into(), amount, currency: "EUR".into() })
}

#[tokio::test]
async fn a_payment_is_booked_and_announced_unless_it_is_negative() {
    let database = TestDatabase::<Postgres>::new().await;
    Admin::new(database.pool.clone()).migrate().await.unwrap();
    let mut tx = database.pool.begin().await.unwrap();
    // The search path of a role named `omnibox`.
    Postgres::execute(&mut tx, "SET LOCAL search_path = omnibox, public".into()).await.unwrap();
    sqlx::raw_sql(entries::CREATE_TABLE).execute(&mut *tx).await.unwrap();

    post_entry(payment(0), &mut tx, Outbox::new()).await.unwrap();
    assert!(post_entry(payment(-1), &mut tx, Outbox::new()).await.unwrap_err().is_permanent());
    tx.commit().await.unwrap();

    let booked = Postgres::pairs(&database.pool, "SELECT account, amount FROM ledger_entries".into()).await;
    assert_eq!(booked, [("ada".into(), 0)]);
    let announced = "SELECT key, (payload->>'entry_id')::bigint FROM omnibox.log";
    assert_eq!(Postgres::pairs(&database.pool, announced.into()).await, [("ada".into(), 1)]);
}

#[tokio::test]
async fn many_replicas_can_create_the_table_at_once() {
    let database = TestDatabase::<Postgres>::new().await;
    let mut connections = try_join_all([(); 8].map(|()| database.pool.acquire())).await.unwrap();
    try_join_all(connections.iter_mut().map(|connection| tables::create(connection, entries::CREATE_TABLE)))
        .await
        .unwrap();
    assert_eq!(Postgres::pairs(&database.pool, "SELECT account, id FROM ledger_entries".into()).await, []);
}
