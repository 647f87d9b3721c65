//! The inbox's cases. A relay writes what they read.

use std::time::Duration;

use anyhow::Result;
use omnibox::{Group, On};

use super::{chain::Migrated, sqlite, variations};
use crate::{
    case::Case,
    effects,
    harness::{Contest, Database, Rate, Server},
    inbox::{
        BATCH_FACTOR,
        handlers::{InBatches, InTransaction, Set},
        ours::{self, GROUP},
    },
    relay,
    workload::{Order, TOPIC},
};

const WAIT: Duration = Duration::from_millis(50);
/// Handlers at once under the defaults: a group's limit, and its share of a pool of 10.
const CONCURRENCY: u32 = 16;
const CONNECTIONS: u32 = 8;

pub(super) async fn measure(server: &Server, usual: &Case, only: &[String]) -> Result<()> {
    // The mock broker keeps 5 MiB a partition, and keys fall unevenly.
    let large = |bytes| {
        let count = 64_000_000 / u64::from(bytes);
        usual.with_payload(bytes).but(|case| (case.workload.partitions, case.count) = (64, count))
    };
    let mut cases = variations(usual);
    cases.extend([("64 kB, 64 partitions", large(64_000)), ("900 kB, 64 partitions", large(900_000))]);
    let routed = &usual.but(|case| case.types = 200);
    let few = &usual.but(|case| case.count = (case.count / 10).max(64));
    let many = &usual.but(|case| case.count *= BATCH_FACTOR);
    let hot = &many.with_keys(1);
    let run = |case, handlers| from_kafka(server, case, Group::new(GROUP), handlers);

    let mut contest = Contest::of_rates("Wide: inbox", "messages/s");
    let default = contest.enter("inbox", || run(usual, InTransaction::handlers()));
    let mut varied = Vec::from_iter(cases.iter().map(|(name, case)| {
        contest.enter(format!("inbox, {name}"), move || run(case, InTransaction::handlers()))
    }));
    varied.extend([
        contest.enter("inbox, five migrations", || run(usual, Migrated::handlers())),
        contest.enter("inbox, 200 routes", || run(routed, route_for_each_type(routed))),
        contest.enter("inbox, land first", || {
            from_kafka(server, usual, Group::new(GROUP).land_first(), InTransaction::handlers())
        }),
        contest.enter("inbox, SQLite", || sqlite::inbox(usual)),
    ]);
    for varied in varied {
        contest.compare(varied, default, None);
    }

    let with = contest.enter("inbox, waits 50 ms in the transaction", || run(few, waiting_in_transaction()));
    let without = contest.enter("inbox, waits 50 ms without one", || run(few, waiting()));
    for (waits, at_once) in [(with, CONNECTIONS), (with, CONCURRENCY), (without, CONCURRENCY)] {
        let ideal = f64::from(at_once) / WAIT.as_secs_f64();
        contest.compare_with_ideal(waits, format!("{at_once} per 50 ms"), ideal);
    }

    let batches = contest.enter("local batches", || local_batches(server, many));
    let hot_batches = contest.enter("local batches, one key", || local_batches(server, hot));
    contest.compare(hot_batches, batches, None);
    contest.run(1, only).await
}

async fn from_kafka(server: &Server, case: &Case, group: Group, handlers: Set) -> Result<Rate> {
    checked(server, case, async |database| {
        let broker = relay::ours::broker_with(&database.pool, case).await?;
        let kafka = case.kafka(broker.address());
        let consume =
            async |distant: &Database| ours::consume(&distant.pool, kafka, group, handlers, case).await;
        database.at_distance(case.to_database, consume).await
    })
    .await
}

async fn local_batches(server: &Server, case: &Case) -> Result<Rate> {
    checked(server, case, async |database| ours::local(database, case, InBatches::handlers()).await).await
}

async fn checked(
    server: &Server,
    case: &Case,
    run: impl AsyncFnOnce(&Database) -> Result<Rate>,
) -> Result<Rate> {
    server.empty(&[effects::TABLE]).once(async |db| effects::checked(db, case.count, run(db)).await).await
}

fn route_for_each_type(case: &Case) -> Set {
    (0..case.types).fold(Set::new(), |set, number| {
        let on = On::<Order>::version(TOPIC, case.event_type(number.into()), 1);
        set.handle_in_transaction(on, |order, tx, _| {
            Box::pin(async move { Ok(effects::insert(&mut **tx, &order).await?) })
        })
    })
}

fn waiting_in_transaction() -> Set {
    Set::new().handle_in_transaction(On::<Order>::event(TOPIC), |order, tx, _| {
        Box::pin(async move {
            tokio::time::sleep(WAIT).await;
            Ok(effects::insert(&mut **tx, &order).await?)
        })
    })
}

fn waiting() -> Set {
    Set::new().handle(On::<Order>::event(TOPIC), |order, context| async move {
        tokio::time::sleep(WAIT).await;
        Ok(effects::insert(&context.state, &order).await?)
    })
}
