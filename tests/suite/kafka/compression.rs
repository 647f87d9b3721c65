//! Each codec, there and back.

use omnibox::Omnibox;

use super::World;
use crate::support::{Running, eventually, step};

#[tokio::test(flavor = "multi_thread")]
async fn every_codec_round_trips() {
    let round_trip = async |codec| {
        let world = World::mocked().await;
        // The mock cluster keeps 5 MiB of a partition, so these survive only if they were compressed.
        let key = "k".repeat(200);
        let padded = |n| serde_json::json!({"key": key, "n": n, "padding": "x".repeat(300_000)}).to_string();
        for n in 0..20 {
            let row = format!("'steps', 'step', 'a', '{}'", padded(n));
            world
                .execute(format!("INSERT INTO omnibox.log (topic, event_type, key, payload) VALUES ({row})"))
                .await;
        }
        let builder =
            || Omnibox::builder(world.pool.clone(), world.broker.kafka().set("compression.type", codec));
        let relay = Running::start(builder().relay()).await;
        eventually!(relay.stats.relayed() >= 20);
        let _group =
            Running::start(builder().consume(world.settings(), world.handlers(|_| Ok(())), ())).await;
        eventually!(world.effects().await.get(&key).is_some_and(|steps| steps.contains(&19)));
        assert_eq!(world.effects().await, crate::support::keyed((0..20).map(|n| step(&key, n))), "{codec}");
    };
    futures_util::future::join_all(["gzip", "snappy", "lz4", "zstd"].map(round_trip)).await;
}
