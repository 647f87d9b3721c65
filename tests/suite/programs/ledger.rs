//! `cargo run --example ledger`, fed with records as a foreign producer writes them.

use std::{
    collections::{BTreeMap, HashSet},
    process::Command,
};

use omnibox::{
    Admin,
    admin::{MessageState, Queue, StoredMessage},
};
use rustix::process::Signal;
use serde_json::{Value, json};
use sqlx::Postgres;
use tokio::sync::{Mutex, MutexGuard};
use uuid::Uuid;

use super::process::{Ended, Process, program};
use crate::support::{Broker, Raw, Seen, TestDatabase, TestDriver as _, eventually};

/// The ledger's group has a fixed name, so on a shared broker its tests take turns.
static SHARED_BROKER: Mutex<()> = Mutex::const_new(());

pub(crate) struct Ledger {
    pub database: TestDatabase<Postgres>,
    pub broker: Broker,
    _turn: Option<MutexGuard<'static, ()>>,
}

/// Each account's entries in order, written as `5 USD`.
pub(crate) type Books = BTreeMap<String, Vec<String>>;

pub(crate) fn books(entries: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> Books {
    let mut books = Books::new();
    for (account, money) in entries {
        books.entry(account.to_string()).or_default().push(money.to_string());
    }
    books
}

impl Ledger {
    pub(crate) async fn on(broker: Broker) -> Self {
        let _turn = if broker.is_mock() { None } else { Some(SHARED_BROKER.lock().await) };
        for topic in ["payments", "ledger"] {
            broker.create_topic(topic, 2).await;
        }
        Self { database: TestDatabase::new().await, broker, _turn }
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = program("examples/ledger");
        self.configure(&mut command);
        command
    }

    pub(crate) fn configure<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("DATABASE_URL", &self.database.url).env("KAFKA_BROKERS", &self.broker.servers);
        command.env("OMNIBOX_KAFKA_TOPIC_PREFIX", &self.broker.prefix)
    }

    /// Starts replicas at the same moment.
    pub(crate) async fn start<const N: usize>(&self) -> [Process; N] {
        let mut command = self.command();
        let mut replicas = [(); N].map(|()| Process::start(&mut command));
        for replica in &mut replicas {
            replica.logs("the ledger is open").await;
        }
        replicas
    }

    pub(crate) fn payment(&self, account: &str, version: &str, mut fields: Value) -> Raw {
        fields["account"] = json!(account);
        Raw { key: Some(account.into()), ..Raw::default() }
            .value(fields.to_string())
            .header("event_id", Uuid::new_v4().to_string())
            .header("event_type", "payment.received")
            .header("schema_version", version)
    }

    pub(crate) fn euros(&self, account: &str, amount: i64) -> Raw {
        self.payment(account, "2", json!({ "amount": amount, "currency": "EUR" }))
    }

    /// The table's rows, in the shape of the events that announce them.
    pub(crate) async fn entries(&self) -> Vec<Value> {
        let select =
            sqlx::query_as("SELECT id, account, amount, currency FROM public.ledger_entries ORDER BY id");
        let rows: Vec<(i64, String, i64, String)> = select.fetch_all(&self.database.pool).await.unwrap();
        rows.into_iter()
            .map(|(id, account, amount, currency)| {
                json!({ "entry_id": id, "account": account, "amount": amount, "currency": currency })
            })
            .collect()
    }

    pub(crate) async fn books(&self) -> Books {
        books(self.entries().await.iter().map(|entry| {
            let [account, currency] = ["account", "currency"].map(|field| entry[field].as_str().unwrap());
            (account, format!("{} {currency}", entry["amount"]))
        }))
    }

    async fn stored(&self) -> Vec<StoredMessage> {
        self.admin().messages(Queue::group("ledger"), 1000).await.unwrap()
    }

    pub(crate) fn admin(&self) -> Admin {
        Admin::new(self.database.pool.clone())
    }

    /// Each entry, and nothing else, is on topic `ledger` under one id, keyed by its account and in its order.
    pub(crate) async fn assert_entries_are_announced(&self) {
        let firsts = |seen: &[Seen]| {
            let (mut ids, mut records) = (HashSet::new(), seen.to_vec());
            records.retain(|(_, record)| ids.insert(record.text("event_id").unwrap().to_owned()));
            records
        };
        let entries = self.entries().await;
        let announced = firsts(&self.broker.read("ledger", |seen| firsts(seen).len() >= entries.len()));
        let announced = announced.into_iter().map(|(_, record)| {
            assert_eq!(record.text("event_type"), Some("entry.posted"));
            let payload: Value = serde_json::from_slice(&record.value.unwrap()).unwrap();
            (String::from_utf8(record.key.unwrap()).unwrap(), payload)
        });
        let booked = entries.iter().map(|entry| (entry["account"].as_str().unwrap(), entry));
        assert_eq!(books(announced), books(booked));
        let published = self.count("omnibox.log").await;
        assert_eq!(published, entries.len() as i64);
    }

    async fn count(&self, rows: &str) -> i64 {
        Postgres::pairs(&self.database.pool, format!("SELECT '', count(*) FROM {rows}")).await[0].1
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_payment_is_booked_once_and_a_dead_one_holds_only_its_account() {
    let ledger = Ledger::on(Broker::new()).await;
    let [service] = ledger.start().await;
    let repeated = ledger.euros("ada", 20);
    let payments = [
        ledger.euros("bob", 1),
        ledger.euros("bob", -2),
        ledger.euros("bob", 3),
        ledger.payment("ada", "1.0.0", json!({ "cents": 10 })),
        repeated.clone(),
        repeated,
        ledger.euros("ada", 30),
    ];
    ledger.broker.produce("payments", payments).await;
    // Enough other accounts that some are sure to follow the dead payment on its partition.
    ledger.broker.produce("payments", (0..30).map(|account| ledger.euros(&account.to_string(), 5))).await;

    let mut expected = books([("ada", "10 USD"), ("ada", "20 EUR"), ("ada", "30 EUR"), ("bob", "1 EUR")]);
    expected.extend(books((0..30).map(|account| (account, "5 EUR"))));
    eventually!(ledger.entries().await.len() >= 34 && ledger.stored().await.len() == 2);
    assert_eq!(ledger.books().await, expected);
    let stored = ledger.stored().await;
    assert_eq!([stored[0].state, stored[1].state], [MessageState::Dead, MessageState::Waiting]);
    assert!(stored[0].error.as_ref().unwrap().contains("the amount is negative"));

    assert_eq!(ledger.admin().discard(stored[0].number).await.unwrap(), 1);
    eventually!(ledger.books().await["bob"] == ["1 EUR", "3 EUR"]);
    ledger.assert_entries_are_announced().await;
    let log = service.signal(Signal::TERM).await.success().stderr;
    assert!(log.contains("the ledger is closed booked=35 duplicates=1"), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_that_start_at_once_on_an_empty_database_share_the_work() {
    let ledger = Ledger::on(Broker::new()).await;
    let [first, second, third] = ledger.start().await;
    ledger.broker.produce("payments", (0..30).map(|account| ledger.euros(&account.to_string(), 5))).await;
    eventually!(ledger.entries().await.len() >= 30);
    ledger.assert_entries_are_announced().await;
    let ended =
        tokio::join!(first.signal(Signal::INT), second.signal(Signal::TERM), third.signal(Signal::INT));
    let _ = [ended.0, ended.1, ended.2].map(Ended::success);
    assert_eq!(ledger.books().await, books((0..30).map(|account| (account, "5 EUR"))));
}

#[tokio::test(flavor = "multi_thread")]
async fn sigkill_in_the_middle_of_a_handler_books_nothing_twice() {
    let ledger = Ledger::on(Broker::new()).await;
    let payments = || (0..200).map(|amount| (format!("account-{}", amount % 10), amount));
    let records: Vec<_> = payments().map(|(account, amount)| ledger.euros(&account, amount)).collect();
    let [doomed] = ledger.start().await;
    ledger.broker.produce("payments", records[..100].to_vec()).await;
    eventually!(ledger.entries().await.len() == 100);

    // Stops the handlers between their entry and its event.
    let mut lock = ledger.database.pool.begin().await.unwrap();
    Postgres::execute(&mut lock, "LOCK TABLE omnibox.log IN SHARE MODE".into()).await.unwrap();
    ledger.broker.produce("payments", records[100..150].to_vec()).await;
    let blocked = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";
    eventually!(ledger.count(blocked).await > 0);
    assert_eq!(doomed.signal(Signal::KILL).await.code, None);
    lock.rollback().await.unwrap();
    assert_eq!(ledger.entries().await.len(), 100);

    // What was booked comes again, whichever offsets were committed. What was cut short must come by itself.
    ledger.broker.produce("payments", [&records[..100], &records[150..]].concat()).await;
    let [restarted] = ledger.start().await;
    eventually!(ledger.entries().await.len() >= 200);
    assert_eq!(
        ledger.books().await,
        books(payments().map(|(account, amount)| (account, format!("{amount} EUR"))))
    );
    ledger.assert_entries_are_announced().await;
    restarted.signal(Signal::TERM).await.success();
}
