//! Each format that we write, read back by ourselves. `tests/interop` has the other libraries read them.

use std::sync::{Arc, Mutex};

use omnibox::{Handlers, Omnibox, On, transport::kafka::Format};
use serde_json::{Value, json, value::RawValue};

use super::World;
use crate::support::{Raw, Running, eventually};

/// Payloads that a careless reader would unwrap, and one that a careless writer would round.
const PAYLOADS: [&str; 7] = [
    r#"{"schema_version": "2.0.0", "payload": {"n": 1}}"#,
    r#"{"event_id":"1","aggregate_id":"a","aggregate_type":"b","occurred_at":"c","payload":1}"#,
    r#"{"schema": null, "payload": 1}"#,
    r#"{"id": "1", "source": "a", "type": "b", "data": 1}"#,
    r#""{\"n\": 1}""#,
    "null",
    r#"{"z": 0.10000000000000000000000001, "a": 123456789012345678901234567890}"#,
];
/// So are these headers, but for the last two.
const HEADERS: &str = r#"{"id": "same", "ce_id": "same", "content-type": "application/cloudevents+json",
    "correlation_id": "c1", "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}"#;

/// Sends the payloads and a tombstone, sees that each comes back as it was, and returns the first record.
async fn round_trip(format: Format) -> Raw {
    let world = World::new().await;
    for payload in PAYLOADS.map(|json| format!("'{json}'")).into_iter().chain(["NULL".into()]) {
        let columns = "topic, event_type, version, key, occurred_at, headers, payload";
        let row = format!("'steps', 'any', 3, 'a', '2024-05-06T07:08:09Z', '{HEADERS}', {payload}");
        world.execute(format!("INSERT INTO omnibox.log ({columns}) VALUES ({row})")).await;
    }
    let seen = Arc::<Mutex<Vec<String>>>::default();
    let (events, tombstones) = (seen.clone(), seen.clone());
    let handlers = Handlers::new()
        .handle(On::<Box<RawValue>>::any_version("steps", "any"), move |event, _| {
            assert_eq!((event.version(), event.occurred_at().timestamp()), (Some(3), 1_714_979_289));
            events.lock().unwrap().push(event.get().into());
            async { Ok(()) }
        })
        .handle(On::tombstones("steps"), move |_, _| {
            tombstones.lock().unwrap().push("tombstone".into());
            async { Ok(()) }
        });
    let builder = Omnibox::builder(world.pool.clone(), world.broker.kafka().format(format));
    let _service = Running::start(builder.relay().consume(world.settings(), handlers, ())).await;
    eventually!(seen.lock().unwrap().len() == 8);
    assert_eq!(*seen.lock().unwrap(), [&PAYLOADS[..], &["tombstone"]].concat());
    world.broker.read("steps", |seen| !seen.is_empty()).remove(0).1
}

fn json(text: impl AsRef<[u8]>) -> Value {
    serde_json::from_slice(text.as_ref()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn bare() {
    assert_eq!(round_trip(Format::Bare).await.value.unwrap(), PAYLOADS[0].as_bytes());
}

#[tokio::test(flavor = "multi_thread")]
async fn omni_box_versioned() {
    let value = round_trip(Format::OmniBoxVersioned).await.value.unwrap();
    assert_eq!(json(value), json!({"schema_version": "3.0.0", "payload": json(PAYLOADS[0])}));
}

#[tokio::test(flavor = "multi_thread")]
async fn omni_box_envelope() {
    let expected = json!({
        "schema_version": "3.0.0", "event_type": "any", "aggregate_type": null, "aggregate_id": null,
        "timestamp": "2024-05-06T07:08:09.000000Z", "correlation_id": "c1",
        "trace_id": "0af7651916cd43dd8448eb211c80319c", "payload": json(PAYLOADS[0]),
    });
    assert_eq!(json(round_trip(Format::OmniBoxEnvelope).await.value.unwrap()), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn cloudevents_binary() {
    let record = round_trip(Format::CloudEventsBinary { source: "/my shop".into() }).await;
    let headers =
        ["ce_specversion", "ce_id", "ce_source", "ce_type", "content-type"].map(|name| record.text(name));
    assert_eq!(
        headers,
        ["1.0", record.text("event_id").unwrap(), "/my%20shop", "any", "application/json"].map(Some)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn cloudevents_structured() {
    let record = round_trip(Format::CloudEventsStructured { source: "/shop".into() }).await;
    let event = json(record.value.as_ref().unwrap());
    assert_eq!((record.text("ce_id"), event["id"].as_str()), (None, record.text("event_id")));
    assert_eq!([&event["source"], &event["data"]], [&json!("/shop"), &json(PAYLOADS[0])]);
}

#[tokio::test]
async fn cloudevents_need_a_source() {
    let world = World::new().await;
    let kafka = world.broker.kafka().format(Format::CloudEventsBinary { source: " ".into() });
    let error = Omnibox::builder(world.pool.clone(), kafka).relay().build().await.unwrap_err();
    assert!(error.to_string().contains("need a source"), "{error}");
}
