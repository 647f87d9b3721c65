//! `cargo run --example shop`, through its HTTP routes.

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use sqlx::Postgres;

use super::{
    http::Server,
    process::{Process, program},
};
use crate::support::{TestDatabase, TestDriver as _, eventually};

struct Shop(Server);

impl Shop {
    async fn start(database: &TestDatabase<Postgres>) -> (Self, Process) {
        let mut command = program("examples/shop");
        let mut process =
            Process::start(command.env("DATABASE_URL", &database.url).env("LISTEN", "127.0.0.1:0"));
        (Self(Server::of(&mut process, "listening on ").await), process)
    }

    async fn call(&self, method: &str, path: &str, body: String) -> (u16, Value) {
        let (status, body) = self.0.call(method, path, body).await;
        (status, serde_json::from_str(&body).unwrap_or_default())
    }

    async fn order(&self, customer: i64, cents: i64) -> u16 {
        self.call("POST", "/orders", json!({ "customer": customer, "cents": cents }).to_string()).await.0
    }

    async fn totals(&self, customer: i64) -> Value {
        self.call("GET", &format!("/customers/{customer}"), String::new()).await.1
    }
}

async fn count(database: &TestDatabase<Postgres>, rows: &str) -> i64 {
    Postgres::pairs(&database.pool, format!("SELECT '', count(*) FROM {rows}")).await[0].1
}

#[tokio::test]
async fn posted_orders_reach_the_read_model_and_failed_ones_leave_nothing() {
    let database = TestDatabase::new().await;
    let (shop, process) = Shop::start(&database).await;
    assert_eq!(shop.totals(1).await, json!({ "orders": 0, "cents": 0 }));
    assert_eq!([shop.order(1, 0).await, shop.order(1, -5).await], [422; 2]);

    // The order is written, and then its event is refused.
    let refuse = "ALTER TABLE omnibox.log ADD CHECK (key <> '13')";
    sqlx::raw_sql(refuse).execute(&database.pool).await.unwrap();
    assert_eq!(shop.order(13, 900).await, 500);
    assert_eq!(count(&database, "orders").await, 0);

    assert_eq!(join_all((1..=20).map(|cents| shop.order(cents % 2, cents))).await, [201; 20]);
    eventually!(shop.totals(0).await == json!({ "orders": 10, "cents": 110 }));
    eventually!(shop.totals(1).await == json!({ "orders": 10, "cents": 100 }));
    process.signal(Signal::INT).await.success();
}

#[tokio::test]
async fn a_request_in_flight_at_sigterm_is_answered_and_its_event_is_not_lost() {
    let database = TestDatabase::new().await;
    let (shop, mut process) = Shop::start(&database).await;
    let mut lock = database.pool.begin().await.unwrap();
    sqlx::raw_sql("LOCK TABLE orders").execute(&mut *lock).await.unwrap();
    let (status, ()) = tokio::join!(shop.order(7, 900), async {
        let blocked = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";
        eventually!(count(&database, blocked).await > 0);
        process.send(Signal::TERM);
        process.logs("stopping").await;
        lock.rollback().await.unwrap();
    });
    assert_eq!(status, 201);
    process.ended().await.success();

    let (shop, process) = Shop::start(&database).await;
    eventually!(shop.totals(7).await == json!({ "orders": 1, "cents": 900 }));
    process.signal(Signal::TERM).await.success();
}
