//! Healthy keys beside a great deal that cannot run. The records come from memory, so no broker shares the process.

use std::{
    fmt::Write as _,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Instant,
};

use anyhow::{Context as _, Result};
use futures_util::{StreamExt as _, stream};
use omnibox::{
    HandlerError, HandlerResult, Handlers, Omnibox, On, Record, Transport, async_trait,
    observe::Stats,
    transport::{Records, Source},
};
use sqlx::Postgres;
use tokio::sync::Notify;

use crate::{
    effects,
    harness::{Counter, Database, Server, TICK, reach},
    options::Options,
    usage,
    workload::{Order, TOPIC},
};

/// What an outage may leave in memory, unacknowledged.
const BUFFER: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    None,
    DeadKey,
    HeldKeys,
    /// Every tenth record is of a healthy type.
    Outage,
    /// All are of one tenant, for the handler of the healthy ones.
    Tenant,
}

/// The troubled records, and on a signal the healthy ones.
#[derive(Clone)]
struct Feed {
    trouble: Trouble,
    count: u64,
    healthy: Arc<Vec<Order>>,
    go_on: Arc<Notify>,
    acknowledged: Counter,
}

impl Feed {
    fn troubled(&self, number: u64) -> Record {
        let (event_type, key) = match self.trouble {
            Trouble::Outage if number.is_multiple_of(10) => ("idle", number),
            Trouble::Outage => ("call", number),
            Trouble::Tenant => ("order.placed", number),
            Trouble::HeldKeys => ("refused", number),
            Trouble::DeadKey | Trouble::None => ("refused", 0),
        };
        let record = Record::new(TOPIC, self.healthy[0].json()).with_key(format!("troubled {key}"));
        let record = record.with_event_type(event_type, 1);
        if self.trouble == Trouble::Tenant { record.with_header("tenant_id", "north") } else { record }
    }
}

#[async_trait]
impl Source for Feed {
    type Receipt = ();

    async fn subscribe(&self, _: &str, _: &[String]) -> HandlerResult<Records<()>> {
        let (feed, Self { healthy, go_on, .. }) = (self.clone(), self.clone());
        let troubled = stream::iter(0..self.count).map(move |number| feed.troubled(number));
        let healthy = stream::once(async move {
            go_on.notified().await;
            let record = |order: &Order| Record::new(TOPIC, order.json()).with_key(&*order.key);
            stream::iter(0..healthy.len())
                .map(move |at| record(&healthy[at]).with_event_type("order.placed", 1))
        });
        let all = troubled.chain(healthy.flatten()).chain(stream::pending());
        Ok(all.map(|record| Ok((record.with_id(uuid::Uuid::now_v7()), ()))).boxed())
    }

    async fn acknowledge(&self, receipts: Vec<()>) -> HandlerResult {
        self.acknowledged.add(receipts.len() as u64);
        Ok(())
    }
}

fn handlers(healthy: Counter, mended: Arc<AtomicBool>) -> Handlers<(), Postgres> {
    let on = |event_type| On::<Order>::any_version(TOPIC, event_type);
    let is_back = mended.clone();
    Handlers::new()
        .handle_in_transaction(On::<Order>::event(TOPIC), move |order, tx, _| {
            if order.tenant_id().is_some() {
                let answer = if is_back.load(SeqCst) { Ok(()) } else { Err(HandlerError::transient("out")) };
                return Box::pin(async { answer });
            }
            healthy.add(1);
            Box::pin(async move { Ok(effects::insert(&mut **tx, &order).await?) })
        })
        .handle_in_transaction(on("idle"), |_, _, _| Box::pin(async { Ok(()) }))
        .handle_in_transaction(on("refused"), |_, _, _| {
            Box::pin(async { Err(HandlerError::permanent("no")) })
        })
        .handle_in_transaction(on("call"), move |_, _, _| {
            let answer = if mended.load(SeqCst) { Ok(()) } else { Err(HandlerError::transient("out")) };
            Box::pin(async { answer })
        })
}

pub(crate) async fn measure(server: &Server, options: &Options) -> Result<()> {
    let empty = server.empty(&[effects::TABLE]);
    let healthy = Arc::new(options.workload.orders(options.messages));
    let mut report =
        "| Trouble | records | taken in | healthy/s | recovered in | peak memory so far |\n".to_owned();
    report += "|---|---|---|---|---|---|\n";
    for (trouble, count) in [
        (Trouble::None, 0),
        (Trouble::DeadKey, options.behind),
        (Trouble::HeldKeys, options.held),
        (Trouble::Outage, options.held),
        (Trouble::Tenant, options.held),
        (Trouble::None, 0),
    ] {
        let (go_on, acknowledged) = Default::default();
        let feed = Feed { trouble, count, healthy: healthy.clone(), go_on, acknowledged };
        let run =
            async |database: &_| effects::checked(database, options.messages, run(database, feed)).await;
        let cells = empty.with_copy(run).await?;
        writeln!(report, "| {trouble:?} | {count} | {cells} | {:.0} MB |", usage::peak_megabytes())?;
    }
    print!("\n{report}");
    Ok(())
}

async fn run(database: &Database, feed: Feed) -> Result<String> {
    let (calls, mended, mut cells) = (Counter::default(), Arc::<AtomicBool>::default(), None);
    let builder = Omnibox::builder(database.pool.clone(), Transport::from_source(feed.clone()));
    let service = builder.consume("bench", handlers(calls.clone(), mended.clone()), ()).build().await?;
    let stats = service.stats();
    service.run_until(async { cells = Some(watch(&feed, &calls, &mended, &stats).await) }).await?;
    cells.context("the service stopped early")?
}

async fn watch(feed: &Feed, calls: &Counter, mended: &AtomicBool, stats: &Stats) -> Result<String> {
    let (began, outage, healthy) = (
        Instant::now(),
        matches!(feed.trouble, Trouble::Outage | Trouble::Tenant),
        feed.healthy.len() as u64,
    );
    let taken_in = feed.count.saturating_sub(if outage { BUFFER } else { 0 });
    reach(async || Ok(feed.acknowledged.get()), taken_in, TICK).await?;
    let intake = began.elapsed();

    feed.go_on.notify_one();
    let (from, first) = reach(async || Ok(calls.get()), healthy / 10, TICK).await?;
    let (to, last) = reach(async || Ok(calls.get()), healthy, TICK).await?;
    let rate = (last - first) as f64 / (to - from).as_secs_f64();

    mended.store(true, SeqCst);
    let (recovered, _) =
        reach(async || Ok(stats.handled()), healthy + if outage { feed.count } else { 0 }, TICK).await?;
    let recovery = if outage { format!("{:.1?}", recovered - to) } else { String::new() };
    Ok(format!("{intake:.1?} | {rate:.0} | {recovery}"))
}
