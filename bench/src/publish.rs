//! What publishing an event costs a business transaction.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::try_join_all;
use omnibox::{EventSchema, Outbox};
use sqlx::{Connection, PgConnection, PgTransaction};
use tokio::task::JoinSet;
use uuid::Uuid;

use crate::{
    effects,
    harness::{Contest, Counter, Database, Rate, Server, Span, Target::AtLeast, time_task},
    options::Options,
    workload::{Order, TOPIC},
};

const CLIENTS: usize = 16;
const PLAIN_LOG: &str = "
    CREATE TABLE log (
        position bigserial PRIMARY KEY,
        event_id uuid NOT NULL,
        occurred_at timestamptz NOT NULL DEFAULT now(),
        topic text NOT NULL,
        event_type text NOT NULL,
        key text,
        payload json
    )";
const PLAIN_INSERT: &str =
    "INSERT INTO log (topic, event_type, key, payload, event_id) VALUES ($1, $2, $3, $4::json, $5)";
const FUNCTION: &str =
    "SELECT omnibox.publish(topic => $1, event_type => $2, key => $3, payload => $4::json)";

#[derive(Clone, Copy)]
enum Way {
    Nothing,
    PlainInsert,
    Outbox,
    Function,
}

pub(crate) async fn measure(server: &Server, options: &Options) -> Result<()> {
    let empty = server.empty(&[effects::TABLE, PLAIN_LOG]);
    let run = |way| empty.with_copy(async move |database| run(database, options, way).await);

    let mut contest = Contest::of_rates("Publish: a business transaction", "transactions/s");
    let alone = contest.enter("alone", || run(Way::Nothing));
    let outbox = contest.enter("Outbox::publish", || run(Way::Outbox));
    let plain = contest.enter("plain insert", || run(Way::PlainInsert));
    let function = contest.enter("SELECT omnibox.publish", || run(Way::Function));
    contest.compare(outbox, plain, Some(AtLeast(0.9)));
    contest.compare(function, plain, Some(AtLeast(0.9)));
    contest.compare(outbox, alone, None);
    contest.run(options.repeats, &options.only).await
}

async fn run(database: &Database, options: &Options, way: Way) -> Result<Rate> {
    let total = options.transactions;
    let orders: Arc<[Order]> = options.workload.orders(total).into();
    let connections = try_join_all((0..CLIENTS).map(|_| database.connect())).await?;
    let clients = time_task(Span::whole(total), |done| async move {
        // One queue for all, so that every client is busy until the end.
        let (taken, mut clients) = (Counter::default(), JoinSet::new());
        for connection in connections {
            clients.spawn(client(connection, way, orders.clone(), taken.clone(), done.clone()));
        }
        clients.join_all().await.into_iter().collect()
    });
    let rate = effects::checked(database, total, clients).await?;
    if let Some(log) = way.log() {
        database.check_each_once(log, "payload->>'number'", total).await?;
    }
    Ok(rate)
}

async fn client(
    mut connection: PgConnection,
    way: Way,
    orders: Arc<[Order]>,
    taken: Counter,
    done: Counter,
) -> Result<()> {
    let outbox = Outbox::new();
    while let Some(order) = orders.get(taken.add(1) as usize - 1) {
        let mut tx = connection.begin().await?;
        effects::insert(&mut *tx, order).await?;
        way.publish(&mut tx, &outbox, order).await?;
        tx.commit().await?;
        done.add(1);
    }
    Ok(())
}

impl Way {
    /// Each way serializes the event and draws its id on the clock.
    async fn publish(self, tx: &mut PgTransaction<'_>, outbox: &Outbox, order: &Order) -> Result<()> {
        let query =
            |sql| sqlx::query(sql).bind(TOPIC).bind(Order::EVENT_TYPE).bind(&order.key).bind(order.json());
        match self {
            Self::Nothing => {}
            Self::PlainInsert => _ = query(PLAIN_INSERT).bind(Uuid::now_v7()).execute(&mut **tx).await?,
            Self::Outbox => _ = outbox.publish(tx, order).await?,
            Self::Function => _ = query(FUNCTION).execute(&mut **tx).await?,
        }
        Ok(())
    }

    fn log(self) -> Option<&'static str> {
        match self {
            Self::Nothing => None,
            Self::PlainInsert => Some("log"),
            Self::Outbox | Self::Function => Some("omnibox.log"),
        }
    }
}
