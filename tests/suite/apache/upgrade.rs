//! A rolling upgrade from the released ledger to this one, and the way back.

use std::{env, process::Command};

use omnibox::admin::{MessageState::Dead, Queue};
use rustix::process::Signal;

use crate::{
    programs::{ledger::Ledger, process::Process},
    support::{Broker, Raw, eventually},
};

fn start_released(ledger: &Ledger) -> Process {
    let mut released = Command::new(env::var("OMNIBOX_TEST_RELEASED_LEDGER").unwrap());
    Process::start(ledger.configure(&mut released))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn the_released_ledger_runs_before_beside_and_after_this_one() {
    let ledger = Ledger::on(Broker::apache()).await;
    let start_released = || start_released(&ledger);
    let mut paid = 0;
    let mut pay = async || {
        let payments = (paid..paid + 100).map(|amount| ledger.euros(&(amount % 10).to_string(), amount));
        ledger.broker.produce("payments", payments).await;
        paid += 100;
        eventually!(ledger.entries().await.len() as i64 >= paid);
        ledger.assert_entries_are_announced().await;
    };

    let mut old = start_released();
    old.logs("the ledger is open").await;
    pay().await;
    assert_eq!(ledger.admin().applied_migrations().await.unwrap(), 1);
    let [mut new] = ledger.start().await;
    new.logs("consuming partitions=1").await;
    pay().await;
    let log = old.signal(Signal::TERM).await.success().stderr;
    assert!(!log.contains("ERROR") && !log.contains("booked=100 "), "{log}");
    pay().await;
    new.signal(Signal::TERM).await.success();
    let old = start_released();
    pay().await;
    old.signal(Signal::TERM).await.success();
    let _new = ledger.start::<1>().await;
    pay().await;

    let payments = (0..500).map(|amount| (amount % 10, format!("{amount} EUR")));
    assert_eq!(ledger.books().await, crate::programs::ledger::books(payments));
    assert_eq!(ledger.admin().lost_ranges("ledger").await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn marks_of_format_1_still_count_where_records_now_have_others() {
    let ledger = Ledger::on(Broker::apache()).await;
    let under = |name: &str, id: &[u8], amount| {
        let mut raw = Raw { partition: Some(0), ..ledger.euros("ada", amount) };
        raw.headers.retain(|(name, _)| name != "event_id");
        raw.header(name, id)
    };
    let stored = async || ledger.admin().messages(Queue::group("ledger"), 9).await.unwrap();
    let mut old = start_released(&ledger);
    old.logs("the ledger is open").await;
    let before = [under("id", b"customer-7", 1), under("event_id", &10u64.to_be_bytes(), 2)];
    ledger.broker.produce("payments", before).await;
    eventually!(ledger.entries().await.len() == 2);
    old.signal(Signal::TERM).await.success();

    // Both come again from their old offsets. A later one that has only a mark of format 1 may be a copy, or not.
    ledger.broker.set_offsets("payments", "ledger", 0);
    ledger.broker.produce("payments", [under("id", b"customer-8", 3), under("id", b"customer-7", 4)]).await;
    let _new = ledger.start::<1>().await;
    eventually!(ledger.entries().await.len() == 3 && stored().await.len() == 1);
    let doubtful = stored().await.remove(0);
    assert!(doubtful.state == Dead && doubtful.error.unwrap().contains("before the upgrade"));
    ledger.admin().retry(doubtful.number).await.unwrap();
    eventually!(stored().await.is_empty());
    assert_eq!(ledger.books().await["ada"], ["1 EUR", "2 EUR", "3 EUR", "4 EUR"]);
}
