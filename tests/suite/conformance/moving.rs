//! What a team that comes from another outbox library expects, and no other test shows.

use chrono::{TimeDelta, Utc};
use omnibox::{Draft, HandlerResult, Outbox, Record, Relay, Transport, async_trait, transport::Publisher};

use super::World;
use crate::support::{MemoryQueue, Running, eventually, step};

/// The values that one cycle of this relay sends.
async fn sent(world: &World, relay: Relay) -> Vec<String> {
    let queue = MemoryQueue::default();
    let mut service = world.builder().relay_with(relay.publisher(queue.clone())).build().await.unwrap();
    assert!(service.run_once().await.unwrap().complete);
    queue.records().iter().map(text).collect()
}

fn text(record: &Record) -> String {
    str::from_utf8(record.value().unwrap()).unwrap().into()
}

fn draft(json: &str) -> Draft {
    Draft::json("steps", "any", 1, &json.parse::<serde_json::Value>().unwrap()).unwrap().key("a")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_payload_may_be_empty_or_no_object() {
    let (world, payloads) = (World::new().await, ["{}", "[]", "null", "7", r#""text""#]);
    world.publish(payloads.map(draft)).await;
    assert_eq!(sent(&world, Relay::default()).await, payloads);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_time_may_be_years_away_on_either_side() {
    let (world, outbox, decade) = (World::new().await, Outbox::new(), TimeDelta::days(3650));
    let later = outbox.publish_standalone(&world.pool, draft("1").deliver_at(Utc::now() + decade)).await;
    world.publish([draft("2").deliver_at(Utc::now() - decade)]).await;
    assert_eq!(sent(&world, Relay::default()).await, ["2"]);
    let mut tx = world.pool.begin().await.unwrap();
    assert!(outbox.cancel(&mut tx, later.unwrap().id).await.unwrap(), "it was waiting");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_filters_on_source_and_aggregate() {
    let world = World::new().await;
    let events = [
        ("1", "till", "order", 7),
        ("2", "shop", "cart", 7),
        ("3", "shop", "order", 8),
        ("4", "shop", "order", 7),
    ];
    world
        .publish(events.map(|(json, source, kind, id)| draft(json).source(source).aggregate(kind, id)))
        .await;
    let relay = Relay::default().filter(|record| {
        let found = ["source", "aggregate_type", "aggregate_id"].map(|name| record.headers().get(name));
        found == ["shop", "order", "7"].map(Some)
    });
    assert_eq!(sent(&world, relay).await, ["4"]);
}

struct Wrapping(Transport);

#[async_trait]
impl Publisher for Wrapping {
    async fn publish(&self, record: &Record) -> HandlerResult {
        let wrapped = Record::new(record.topic(), format!(r#"{{"body":{}}}"#, text(record)));
        self.0.publish(&wrapped.with_key(record.key().unwrap()).with_headers(record.headers().clone())).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publisher_rewrites_records_on_their_way_to_kafka() {
    let world = World::new().await;
    let id = Outbox::new().publish_standalone(&world.pool, &step("a", 1)).await.unwrap().id;
    let relay = Relay::default().publisher(Wrapping(world.broker.kafka().into()));
    let service = Running::start(world.builder().relay_with(relay)).await;
    eventually!(service.stats.relayed() == 1);
    let (_, record) = world.broker.read("steps", |seen| !seen.is_empty()).remove(0);
    assert_eq!(record.text("event_id"), Some(&*id.to_string()));
    assert_eq!(record.value.unwrap(), br#"{"body":{"key":"a","n":1}}"#);
}
