//! Apache Kafka's own producer: its transactions, and its choice of partitions.

use std::collections::BTreeMap;

use rdkafka::consumer::Consumer as _;
use serde_json::json;

use crate::{
    World,
    peer::{java, report},
    support::{Broker, PATIENCE, Step, eventually, step},
    world,
};

/// Commits steps 0 to 2, and aborts others between and after them.
async fn transact(world: &World) {
    let transactions = ["commit:0,1", "abort:-1,-2", "commit:2", "abort:-3"];
    report(java("JavaClient", world).arg("transact").args(transactions)).await;
    // Each record and each marker takes an offset. The broker writes a marker after it has answered the producer.
    eventually!(extent(world) == (0, 10));
}

/// Where the log starts and ends.
fn extent(world: &World) -> (i64, i64) {
    let (consumer, _) = world.broker.consumer("steps", "reader");
    consumer.fetch_watermarks(&world.broker.on_broker("steps"), 0, PATIENCE).unwrap()
}

async fn lag(world: &World) -> Vec<u64> {
    let partitions = world.admin.lag(&world.group, world.broker.kafka()).await.unwrap();
    partitions.iter().map(|partition| partition.records).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn aborted_records_and_markers_are_neither_handled_nor_lag() {
    let world = world().await;
    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    transact(&world).await;
    eventually!(lag(&world).await == [0]);
    assert_eq!(world.effects().await["a"], [0, 1, 2]);
    assert!(world.stored().await.is_empty());
    assert_eq!(world.admin.lost_ranges(&world.group).await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn markers_that_expire_are_not_lost_records() {
    let world = world().await;
    transact(&world).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(lag(&world).await == [0]);
    service.stop().await;

    world.broker.expire("steps", 0).await;
    assert_eq!(extent(&world), (10, 10));
    world.produce([step("a", 3)]).await;
    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(lag(&world).await == [0]);
    assert_eq!(world.effects().await["a"], [0, 1, 2, 3]);
    assert_eq!(world.admin.lost_ranges(&world.group).await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_has_the_same_partition_from_java_as_from_our_relay() {
    let world = World::on(Broker::apache(), 7).await;
    // The hash takes four bytes at a time, and Java's bytes are signed.
    let keys = Vec::from_iter((1..=20).flat_map(|length| ["k", "é", "鍵"].map(|text| text.repeat(length))));
    world.publish(&Vec::from_iter(keys.iter().map(|key| step(key, 0)))).await;
    let _relay = world.relay().await;
    let placed =
        |seen: &[_]| BTreeMap::from_iter(seen.iter().map(|seen| (Step::of(seen).key, json!(seen.0))));
    let ours = placed(&world.broker.read("steps", |seen| placed(seen).len() == keys.len()));

    // Escaped, because Java decodes its arguments by the locale.
    let escaped = json!(keys).to_string().replace('é', r"\u00e9").replace('鍵', r"\u9375");
    let javas = report(java("JavaClient", &world).args(["place", &escaped])).await;
    assert_eq!(ours, keys.into_iter().zip(javas).collect());
    assert!((0..7).all(|partition| ours.values().any(|found| *found == partition)));
}
