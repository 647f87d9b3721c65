//! A relay's healthy topic beside another that is in trouble.

use std::time::{Duration, Instant};

use anyhow::Result;
use omnibox::{Admin, Kafka, Omnibox, admin::Events};
use rdkafka::{
    ClientConfig,
    producer::{BaseProducer, Producer as _},
};

use crate::{
    harness::{Broker, Database, Server, TICK, reach, run_during},
    options::Options,
    relay, usage,
    workload::TOPIC,
};

const OTHER: &str = "other";
const PARTITIONS: i32 = 4;
/// For how long single events are timed.
const WATCH: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    None,
    /// The other topic takes 6 MB a second, with so many partitions that have no leader.
    Leaderless(i32),
    HeldKeys,
    Replay,
}

pub(crate) async fn measure(server: &Server, options: &Options) -> Result<()> {
    println!("\n| Trouble | worst delay | healthy events/s | peak memory so far |\n|---|---|---|---|");
    let empty = server.empty(&[]);
    let all = [
        Trouble::None,
        Trouble::Leaderless(0),
        Trouble::Leaderless(1),
        Trouble::Leaderless(PARTITIONS),
        Trouble::HeldKeys,
        Trouble::Replay,
    ];
    for trouble in all.into_iter().chain([Trouble::None]) {
        let (delay, rate) = empty.with_copy(async |database| run(database, trouble, options).await).await?;
        println!("| {trouble:?} | {delay:.0?} | {rate:.0} | {:.0} MB |", usage::peak_megabytes());
    }
    Ok(())
}

async fn publish(database: &Database, topic: &str, count: u64, bytes: u32, keys: u64) -> Result<()> {
    let insert = format!(
        "INSERT INTO omnibox.log (topic, event_type, key, payload)
         SELECT '{topic}', 't', (random() * {keys})::bigint, to_json(repeat('x', {bytes})) FROM generate_series(1, {count})"
    );
    database.execute(&insert).await
}

async fn run(database: &Database, trouble: Trouble, options: &Options) -> Result<(Duration, f64)> {
    let (broker, admin) = (Broker::start(PARTITIONS, Duration::ZERO)?, Admin::new(database.pool.clone()));
    broker.add_topic(OTHER, if let Trouble::Leaderless(count) = trouble { count } else { 0 })?;
    let service =
        Omnibox::builder(database.pool.clone(), Kafka::new(broker.address())).relay().build().await?;
    if trouble == Trouble::HeldKeys {
        let hold = "INSERT INTO omnibox.holds SELECT queue, md5(n::text)::uuid, '' FROM omnibox.relays, generate_series";
        database.execute(&format!("{hold}(1, {}) AS n ORDER BY 2", options.troubled)).await?;
    }
    let earlier = if trouble == Trouble::Replay { options.troubled } else { 1 };
    publish(database, OTHER, earlier, 20, earlier).await?;
    database.execute("VACUUM").await?;
    let measure = async {
        if trouble == Trouble::Replay {
            reach(async || Ok(u64::from(admin.status().await?.relays[0].backlog.value == 0)), 1, 100 * TICK)
                .await?;
            let began = Instant::now();
            admin.replay("default", Events::all()).await?;
            eprintln!("  the replay began after {:.1?}", began.elapsed());
        }
        let busy = async {
            let mut ticks = tokio::time::interval(Duration::from_millis(100));
            while let Trouble::Leaderless(_) = trouble {
                ticks.tick().await;
                publish(database, OTHER, 60, 10_000, u64::from(u32::MAX)).await?;
            }
            std::future::pending().await
        };
        let measured = tokio::select! {
            failed = busy => failed,
            measured = watch(database, &broker, options) => measured,
        };
        eprintln!("  {trouble:?} ended with {:?}", admin.status().await?.relays[0].common.slowdowns);
        measured
    };
    let measured = run_during(service, measure).await;
    relay::ours::let_producer_close().await;
    measured
}

/// The worst delay of single events, and then the rate at which a backlog leaves.
async fn watch(database: &Database, broker: &Broker, options: &Options) -> Result<(Duration, f64)> {
    let asker: BaseProducer = ClientConfig::new().set("bootstrap.servers", broker.address()).create()?;
    let end = |partition| Ok(asker.client().fetch_watermarks(TOPIC, partition, WATCH)?.1.unsigned_abs());
    let received = async || tokio::task::block_in_place(|| (0..PARTITIONS).map(end).sum::<Result<u64>>());
    let (began, mut sent, mut worst) = (Instant::now(), 0, Duration::ZERO);
    while began.elapsed() < WATCH {
        publish(database, TOPIC, 1, options.workload.payload, 1).await?;
        let published = Instant::now();
        sent += 1;
        worst = worst.max(reach(&received, sent, TICK).await?.0 - published);
    }
    publish(database, TOPIC, options.events, options.workload.payload, options.workload.keys.into()).await?;
    let (from, first) = reach(&received, sent + options.events / 10, TICK).await?;
    let (to, last) = reach(&received, sent + options.events * 9 / 10, TICK).await?;
    Ok((worst, (last - first) as f64 / (to - from).as_secs_f64()))
}
