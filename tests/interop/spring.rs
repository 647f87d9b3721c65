//! Spring Kafka, in both directions.

use omnibox::transport::kafka::Format;
use serde_json::json;

use crate::{
    peer::{java, report},
    send,
    support::eventually,
    witness::Witness,
    world,
};

#[tokio::test(flavor = "multi_thread")]
async fn we_read_what_spring_writes() {
    let (world, witness) = (world().await, Witness::default());
    report(java("SpringService", &world).arg("publish")).await;
    let service = world.consume(witness.handlers()).await;
    eventually!((service.stats.handled(), service.stats.duplicates()) == (3, 2));

    let [plain, with_headers @ ..] = &witness.seen()[..] else { panic!("nothing was handled") };
    // `__TypeId__` names a Java class, and is not taken for the event's type.
    let place = plain["id"].as_str().unwrap();
    assert!(place.starts_with("steps:0:0:"), "{place}");
    let event = |id, event_type, version, n| json!({"id": id, "key": "a", "type": event_type, "version": version, "payload": {"key": "a", "n": n}});
    assert_eq!(*plain, event(place, "steps", 1, 0));
    assert_eq!(with_headers, [event("a-1", "step", 1, 1), event("a-2", "step", 2, 2)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn spring_reads_what_we_write() {
    let world = world().await;
    let expected = json!({
        "id": send(&world, Format::Bare, 7).await, "key": "a", "type": "step", "version": "2.0.0",
        "correlation": "c1", "step": {"key": "a", "n": 7},
    });
    assert_eq!(report(java("SpringService", &world).args(["consume", "1"])).await, [expected]);
}
