//! Each path of docs/runbook.md on `examples/ledger`: the metric that an alert reads rises, and the cure lowers it.

use rustix::process::Signal;
use serde_json::json;

use super::{
    http::Server,
    ledger::Ledger,
    process::{Process, omnibox},
};
use crate::support::{Broker, Proxy, TestDriver as _, eventually};

struct Operator {
    ledger: Ledger,
    process: Process,
    server: Server,
}

impl Operator {
    async fn new() -> Self {
        let ledger = Ledger::on(Broker::mocked()).await;
        let (process, server) = start(&ledger, &ledger.database.url).await;
        Self { ledger, process, server }
    }

    /// What the command prints, whatever its exit code.
    async fn run(&self, arguments: &str) -> String {
        let mut command = omnibox(&self.ledger.database.url, arguments);
        let ended = Process::run(command.env("KAFKA_BROKERS", &self.ledger.broker.servers)).await;
        ended.stdout + &ended.stderr
    }

    async fn sees(&self, metric: &str, label: &str, is: impl Fn(f64) -> bool) {
        eventually!(self.server.metric(&format!("omnibox_{metric}"), &[label]).await.is_some_and(&is));
    }

    async fn pay(&self, payments: impl IntoIterator<Item = (&str, i64)>) {
        self.ledger
            .broker
            .produce(
                "payments",
                payments.into_iter().map(|(account, amount)| self.ledger.euros(account, amount)),
            )
            .await;
    }

    async fn booked(&self, count: usize) {
        eventually!(self.ledger.entries().await.len() == count);
    }

    async fn sql(&self, sql: &str) {
        sqlx::Postgres::execute(&mut self.ledger.database.pool.acquire().await.unwrap(), sql.into())
            .await
            .unwrap();
    }
}

async fn start(ledger: &Ledger, url: &str) -> (Process, Server) {
    let mut command = ledger.command();
    command
        .env("DATABASE_URL", url)
        .env("LISTEN", "127.0.0.1:0")
        .env("OMNIBOX_LEASE", "1s")
        .env("RUST_LOG", "info,omnibox=trace");
    let mut process = Process::start(command.env("OMNIBOX_KAFKA_SET_MESSAGE_TIMEOUT_MS", "2000"));
    let server = Server::of(&mut process, "metrics are on http://").await;
    (process, server)
}

const GROUP: &str = "name=\"ledger\"";
const RELAY: &str = "name=\"default\"";

#[tokio::test(flavor = "multi_thread")]
async fn dead_waiting_and_unhandled_messages_are_cleared() {
    let operator = Operator::new().await;
    let stored = async |state: &str, count: f64| {
        operator.sees("stored_messages", &format!("{GROUP},state=\"{state}\""), |now| now == count).await;
    };
    operator.pay([("ada", -7731), ("ada", 20)]).await;
    stored("dead", 1.0).await;
    operator.sees("held_keys", GROUP, |keys| keys == 1.0).await;
    assert!(operator.run("list --state dead").await.contains("ada"));
    let why = operator.run("why payments ada").await;
    assert!(why.contains("the amount is negative") && why.contains("1 more waits behind it"), "{why}");
    let discard = why.lines().find_map(|line| line.split_once("for good:")).unwrap().1.replace("omnibox", "");
    operator.run(&format!("{discard} --yes")).await;
    operator.booked(1).await;
    stored("dead", 0.0).await;

    // PostgreSQL's error quotes the payload.
    operator.sql("ALTER TABLE public.ledger_entries ADD CONSTRAINT odd CHECK (CASE WHEN amount = 30 THEN currency::int > 0 END)").await;
    let secret = operator.ledger.payment("bob", "2", json!({"amount": 30, "currency": "hunter2"}));
    operator.ledger.broker.produce("payments", [secret]).await;
    operator.sees("waiting_age_seconds", GROUP, |age| age > 0.0).await;
    eventually!(operator.run("list --state waiting").await.contains("invalid input syntax"));
    assert!(operator.run("show 3").await.contains(
        "attempt 1: error returned from database: invalid input syntax for type integer: \"hunter2\""
    ));
    operator.sql("ALTER TABLE public.ledger_entries DROP CONSTRAINT odd").await;
    operator.run("retry --group ledger --state waiting").await;
    operator.booked(2).await;
    operator.sees("waiting_age_seconds", GROUP, |age| age == 0.0).await;

    operator
        .ledger
        .broker
        .produce("payments", [operator.ledger.euros("cy", 1).header("event_type", "payment.voided")])
        .await;
    stored("unhandled", 1.0).await;
    assert_eq!(
        operator.run("discard --group ledger --state unhandled --type payment.voided --yes").await,
        "discarded 1 message\n"
    );
    stored("unhandled", 0.0).await;

    operator.sees("latency_seconds_count", GROUP, |count| count == 2.0).await;
    operator.sees("messages_total", "outcome=\"handled\"", |count| count == 2.0).await;
    operator.sees("handler_duration_seconds_count", "post_entry", |count| count >= 4.0).await;
    let log = operator.process.log();
    assert!(
        log.contains("invalid input syntax for type integer")
            && !log.contains("hunter2")
            && !log.contains("-7731"),
        "{log}"
    );

    // Every metric that an alert reads is one that the service gives, and the runbook has every alert.
    operator.sees("lag_records", GROUP, |lag| lag == 0.0).await;
    let (metrics, rules) = (operator.server.get("/metrics").await.1, include_str!("../../../ops/alerts.yml"));
    for word in rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_') {
        assert!(!word.starts_with("omnibox_") || metrics.contains(&format!("\n{word}{{")), "{word}");
        assert!(
            !word.starts_with("Omnibox")
                || include_str!("../../../docs/runbook.md").contains(&format!("## {word}\n")),
            "{word}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_an_abandoned_and_a_paused_relay_are_cured() {
    let operator = Operator::new().await;
    let publish = "SELECT omnibox.publish('ledger', 'note', '{}'); UPDATE omnibox.log SET created_at = now() - interval '10 minutes'";
    operator.ledger.broker.mock().broker_down(1).unwrap();
    operator.sql(publish).await;
    operator.sees("backlog_age_seconds", RELAY, |age| age > 300.0).await;
    let doctor = Process::run(&mut omnibox(&operator.ledger.database.url, "doctor")).await.stdout;
    assert!(doctor.contains("most often the broker is out"), "{doctor}");
    assert_eq!([operator.server.get("/livez").await.0, operator.server.get("/readyz").await.0], [200; 2]);
    operator.ledger.broker.mock().broker_up(1).unwrap();
    operator.sees("backlog_age_seconds", RELAY, |age| age == 0.0).await;

    let mut command = omnibox(&operator.ledger.database.url, "relay --name old --listen 127.0.0.1:0");
    let mut old = Process::start(command.env("KAFKA_BROKERS", &operator.ledger.broker.servers));
    old.logs("leading").await;
    old.signal(Signal::TERM).await.success();
    operator.run("pause relay default").await;
    operator.sql(publish).await;
    operator.sees("paused", RELAY, |paused| paused == 1.0).await;
    operator.sees("replicas", "name=\"old\"", |replicas| replicas == 0.0).await;
    assert!(operator.run("doctor").await.contains("omnibox retire relay old"));
    assert!(operator.run("history").await.contains("pause"));
    operator.run("resume relay default").await;
    operator.run("retire relay old --yes").await;
    operator.sees("backlog_age_seconds", RELAY, |age| age == 0.0).await;
    operator.sees("replicas", "name=\"old\"", f64::is_nan).await;

    operator.sql("UPDATE omnibox.chores SET wanted_at = now() - interval '7 hours', due_at = now() + interval '1 day' WHERE name = 'tables'").await;
    operator.sees("pruning_overdue_seconds", "", |age| age > 6.0 * 3600.0).await;
    assert!(operator.run("doctor").await.contains("retention has been overdue"));
    operator.run("retention --events 8d").await;
    operator.sees("pruning_overdue_seconds", "", |age| age < 3600.0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lag_lost_records_and_a_projection_are_made_good() {
    let operator = Operator::new().await;
    operator.pay([("ada", 1)]).await;
    operator.booked(1).await;
    operator.run("pause group ledger").await;
    // The mock cluster keeps 5 MiB of a partition.
    let large: Vec<_> = (2..=9)
        .map(|amount| operator.ledger.euros("ada", amount).header("padding", vec![b'x'; 900_000]))
        .collect();
    for payment in large.clone() {
        operator.ledger.broker.produce("payments", [payment]).await;
    }
    operator.sees("lag_records", GROUP, |lag| lag == 5.0).await;
    assert!(operator.run("status").await.contains("paused"));
    operator.run("resume group ledger").await;
    operator.sees("lag_records", GROUP, |lag| lag == 0.0).await;
    operator.sees("lost_records", GROUP, |lost| lost == 3.0).await;
    assert!(operator.run("list --lost ledger").await.contains("1 to 3"));
    // As the producer's `omnibox replay` would.
    operator
        .ledger
        .broker
        .produce("payments", large[..4].iter().map(|payment| payment.clone().header("padding", "")))
        .await;
    operator.booked(9).await;

    operator.run("pause group ledger").await;
    assert!(operator.run("rewind ledger --to-start --without-publishing --yes").await.starts_with("rewound"));
    operator.sql("TRUNCATE public.ledger_entries").await;
    operator.run("resume group ledger").await;
    operator.booked(8).await;
    assert_eq!(operator.run("events --topic ledger").await.lines().count(), 1 + 9);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_has_lost_its_database_is_not_ready_until_it_is_back() {
    let ledger = Ledger::on(Broker::mocked()).await;
    let proxy = Proxy::to(&ledger.database.url).await;
    let (process, server) = start(&ledger, &proxy.url).await;
    let operator = Operator { ledger, process, server };
    operator.sees("ready", "", |ready| ready == 1.0).await;
    proxy.set_up(false);
    operator.sees("ready", "", |ready| ready == 0.0).await;
    assert_eq!(operator.server.get("/readyz").await, (503, "the database does not answer".into()));
    operator.sees("live", "", |live| live == 1.0).await;
    proxy.set_up(true);
    operator.sees("ready", "", |ready| ready == 1.0).await;
    operator.pay([("ada", 1)]).await;
    operator.booked(1).await;
}
