//! Every format, on one topic, under default settings.

use omnibox::{HandlerError, admin::MessageState::Dead};

use super::World;
use crate::support::{Raw, eventually};

/// Step `n` of key `a`, once in each format.
fn records() -> Vec<Raw> {
    let raw = |value: &str| Raw { key: Some("a".into()), ..Raw::default() }.value(value);
    let typed = |value, id| raw(value).header("event_id", id).header("event_type", "step");
    let debezium = |value, id| raw(value).header("id", id).header("eventType", "step");
    let structured = |value| raw(value).header("content-type", "application/cloudevents+json");
    vec![
        typed(r#"{"payload": "no envelope", "key": "a", "n": 0}"#, "0"),
        typed(r#"{"schema_version": null, "payload": {"key": "a", "n": 1}}"#, "1"),
        raw(r#"{"schema_version": "1.0.0", "event_type": "step", "aggregate_type": "walk", "aggregate_id": "w",
                "payload": {"key": "a", "n": 2}, "timestamp": "2024-05-06T07:08:09+00:00", "trace_id": "t"}"#)
        .header("message_id", "2"),
        raw(r#"{"event_id": "3", "aggregate_id": "w", "aggregate_type": "Walk", "tenant_id": null,
                "occurred_at": "2024-05-06T07:08:09+00:00", "payload": {"key": "a", "n": 3}}"#)
        .header("event_type", "step"),
        raw(r#"{"key": "a", "n": 4}"#).header("ce_id", "4").header("ce_source", "/a").header("ce_type", "step"),
        structured(r#"{"specversion": "1.0", "id": "4", "source": "/b", "type": "step", "data": {"key": "a", "n": 5}}"#),
        structured(r#"{"id": "6", "source": "/b", "type": "step", "data_base64": "eyJrZXkiOiJhIiwibiI6Nn0="}"#),
        debezium(r#"{"key": "a", "n": 7}"#, "7"),
        debezium(r#""{\"key\": \"a\", \"n\": 8}""#, "8"),
        debezium(r#"{"schema": {"type": "string"}, "payload": "{\"key\": \"a\", \"n\": 9}"}"#, "9"),
        debezium(r#"{"schema": {"type": "struct", "fields": []}, "payload": {"key": "a", "n": 10}}"#, "10"),
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn each_format_is_handled_once_and_in_order() {
    let world = World::new().await;
    world.broker.produce("steps", [records(), records()].concat()).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!((service.stats.handled(), service.stats.duplicates()) == (11, 11));
    assert_eq!(world.effects().await["a"], Vec::from_iter(0..=10));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_format_is_stored_raw_and_read_again_when_drained() {
    let world = World::new().await;
    world.broker.produce("steps", records()).await;
    let service = world.consume(world.handlers(|_| Err(HandlerError::permanent("not yet")))).await;
    eventually!(world.stored().await.len() == 11);
    service.stop().await;
    let stored = world.stored().await;
    assert!(
        stored
            .iter()
            .map(|message| message.record().value())
            .eq(records().iter().map(|raw| raw.value.as_deref()))
    );

    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    world.retry(stored[0].number).await;
    eventually!(world.stored().await.is_empty());
    assert_eq!(world.effects().await["a"], Vec::from_iter(0..=10));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_envelope_is_dead() {
    let world = World::new().await;
    let broken = Raw::default().header("content-type", "application/cloudevents+json").value("{");
    world.broker.produce("steps", [broken]).await;
    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.states().await == [Dead]);
    assert_eq!(world.stored().await[0].error.as_deref(), Some("its CloudEvent is not a JSON object"));
}
