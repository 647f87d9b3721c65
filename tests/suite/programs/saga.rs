//! `cargo run --example saga`: two processes, two databases, a broker and a payment provider.

use std::process::Command;

use rustix::process::Signal;
use sqlx::Postgres;

use super::{
    payment_api::{LIMIT, PaymentApi},
    process::{Ended, Process, program},
};
use crate::support::{Broker, TestDatabase, TestDriver as _, eventually};

struct Saga {
    orders: TestDatabase<Postgres>,
    payments: TestDatabase<Postgres>,
    broker: Broker,
    api: PaymentApi,
    api_url: String,
}

impl Saga {
    async fn new() -> Self {
        let (broker, api) = (Broker::mocked(), PaymentApi::default());
        broker.create_topic("orders", 2).await;
        broker.create_topic("payments", 2).await;
        let (orders, payments) = tokio::join!(TestDatabase::new(), TestDatabase::new());
        Self { orders, payments, broker, api_url: api.serve().await, api }
    }

    fn command(&self, role: &str) -> Command {
        let database = if role == "payments" { &self.payments } else { &self.orders };
        let mut command = program("examples/saga");
        command.arg(role).env("DATABASE_URL", &database.url);
        command.env("KAFKA_BROKERS", &self.broker.servers).env("PAYMENT_API", &self.api_url);
        command
    }

    async fn start(&self, role: &str) -> Process {
        let mut service = Process::start(&mut self.command(role));
        service.logs("is running").await;
        service
    }

    async fn place(&self, seat: &str, cents: i64) -> Ended {
        Process::run(self.command("place").args([seat, &cents.to_string()])).await
    }

    /// Each order's status, and its seat if it holds one.
    async fn statuses(&self) -> Vec<String> {
        let select = "SELECT concat_ws(' ', status, seat) FROM orders LEFT JOIN reservations ON order_id = id ORDER BY id";
        sqlx::query_scalar(select).fetch_all(&self.orders.pool).await.unwrap()
    }

    /// The cents that the payment service has recorded.
    async fn recorded(&self) -> Vec<i64> {
        let select = "SELECT cents FROM payments ORDER BY order_id";
        sqlx::query_scalar(select).fetch_all(&self.payments.pool).await.unwrap()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_payment_service_killed_between_the_charge_and_its_commit_charges_once() {
    let saga = Saga::new().await;
    let (orders, doomed) = tokio::join!(saga.start("orders"), saga.start("payments"));
    saga.place("12A", 900).await.success();
    eventually!(saga.api.answers.reached() == 1);
    assert_eq!(doomed.signal(Signal::KILL).await.code, None);
    assert_eq!(saga.api.books.lock().charges, [900]);
    assert!(saga.recorded().await.is_empty());
    assert_eq!(saga.statuses().await, ["pending 12A"]);

    saga.api.answers.open();
    let restarted = saga.start("payments").await;
    eventually!(saga.statuses().await == ["confirmed 12A"]);
    let ended = tokio::join!(orders.signal(Signal::TERM), restarted.signal(Signal::TERM));
    let _ = [ended.0, ended.1].map(Ended::success);

    assert_eq!(saga.recorded().await, [900]);
    let published = "SELECT event_type, count(*) FROM omnibox.log GROUP BY 1";
    assert_eq!(Postgres::pairs(&saga.payments.pool, published.into()).await, [("payment.taken".into(), 1)]);
    let books = saga.api.books.lock();
    assert_eq!(books.charges, [900]);
    assert_eq!(books.calls, [books.calls[0].as_str(); 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_declined_payment_frees_its_seat_and_a_lost_answer_does_not() {
    let saga = Saga::new().await;
    let _services = tokio::join!(saga.start("orders"), saga.start("payments"));
    saga.place("12A", LIMIT + 1).await.success();
    let refused = saga.place("12A", 900).await;
    assert!(refused.code == Some(1) && refused.stderr.contains("seat 12A is taken"), "{refused:#?}");
    saga.api.answers.open();
    eventually!(saga.statuses().await == ["cancelled"]);

    saga.api.books.lock().answers_to_lose = 1;
    saga.place("12A", 900).await.success();
    eventually!(saga.statuses().await == ["cancelled", "confirmed 12A"]);
    assert_eq!(saga.recorded().await, [900]);
    let books = saga.api.books.lock();
    assert_eq!(books.charges, [900]);
    let [declined, lost, repeated] = &books.calls[..] else { panic!("calls: {:?}", books.calls) };
    assert!(declined != lost && lost == repeated, "{:?}", books.calls);
}
