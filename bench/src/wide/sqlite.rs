//! SQLite as the store: a file in WAL mode, synced at each commit.

use anyhow::Result;
use omnibox::{Admin, Handlers, On, Outbox};
use sqlx::{
    SqlitePool, SqliteTransaction,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous},
};

use crate::{
    case::Case,
    effects,
    harness::{Contest, Rate, Span, check_each_once, time_task},
    inbox::ours::{GROUP, consume},
    relay::{self, ours::drain_pool},
    workload::{Order, TOPIC},
};

const EFFECTS: &str =
    "CREATE TABLE effects (id integer PRIMARY KEY, number bigint NOT NULL, key text NOT NULL)";

pub(super) async fn relay(case: &Case) -> Result<Rate> {
    in_new_file(async |pool| {
        case.publish(pool).await?;
        relay::checked(pool, case, drain_pool).await
    })
    .await
}

pub(super) async fn inbox(case: &Case) -> Result<Rate> {
    let handlers = Handlers::new().handle_in_transaction(On::<Order>::event(TOPIC), |order, tx, _| {
        Box::pin(async move { Ok(insert(tx, &order).await?) })
    });
    in_new_file(async |pool| {
        let broker = relay::ours::broker_with(pool, case).await?;
        let rate = consume(pool, case.kafka(broker.address()), GROUP, handlers, case).await?;
        check(pool, "effects", "number", case).await.map(|()| rate)
    })
    .await
}

pub(super) async fn measure_publish(case: &Case, only: &[String]) -> Result<()> {
    let mut contest = Contest::of_rates("Wide: a business transaction", "transactions/s");
    let alone = contest.enter("SQLite, alone", || transactions(case, false));
    let publish = contest.enter("SQLite, Outbox::publish", || transactions(case, true));
    contest.compare(publish, alone, None);
    contest.run(1, only).await
}

/// One client, since SQLite has one writer.
async fn transactions(case: &Case, publish: bool) -> Result<Rate> {
    in_new_file(async |pool| {
        let (client, orders, outbox) = (pool.clone(), case.orders(), Outbox::new());
        let rate = time_task(Span::whole(case.count).within(case.limit), |done| async move {
            for order in &orders {
                let mut tx = client.begin().await?;
                insert(&mut tx, order).await?;
                if publish {
                    outbox.publish(&mut tx, order).await?;
                }
                tx.commit().await?;
                done.add(1);
            }
            Ok(())
        })
        .await?;
        if publish {
            check(pool, "omnibox_log", "payload", case).await?;
        }
        check(pool, "effects", "number", case).await.map(|()| rate)
    })
    .await
}

async fn in_new_file(run: impl AsyncFnOnce(&SqlitePool) -> Result<Rate>) -> Result<Rate> {
    let folder = tempfile::tempdir()?;
    let file = SqliteConnectOptions::new().filename(folder.path().join("bench.db")).create_if_missing(true);
    let file = file.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full);
    let pool = SqlitePool::connect_with(file).await?;
    Admin::new(pool.clone()).migrate().await?;
    sqlx::query(EFFECTS).execute(&pool).await?;
    let rate = run(&pool).await;
    pool.close().await;
    rate
}

async fn insert(tx: &mut SqliteTransaction<'_>, order: &Order) -> sqlx::Result<()> {
    sqlx::query(effects::INSERT).bind(order.number).bind(&order.key).execute(&mut **tx).await.map(drop)
}

async fn check(pool: &SqlitePool, table: &str, column: &str, case: &Case) -> Result<()> {
    check_each_once(table, column, case.count, async |sql| sqlx::query_as(sql).fetch_one(pool).await).await
}
