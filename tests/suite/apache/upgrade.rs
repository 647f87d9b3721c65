//! A rolling upgrade from the released ledger to this one, and the way back.

use std::{env, process::Command};

use rustix::process::Signal;

use crate::{
    programs::{ledger::Ledger, process::Process},
    support::{Broker, eventually},
};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn the_released_ledger_runs_before_beside_and_after_this_one() {
    let ledger = Ledger::on(Broker::apache()).await;
    let start_released = || {
        let mut released = Command::new(env::var("OMNIBOX_TEST_RELEASED_LEDGER").unwrap());
        Process::start(ledger.configure(&mut released))
    };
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
