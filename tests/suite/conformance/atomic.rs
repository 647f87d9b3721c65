//! Guarantee 1: an event is published if and only if its transaction commits.

use chrono::{DateTime, Utc};
use omnibox::transport::kafka::Format;
use omnibox::{Draft, Error, Outbox};
use serde_json::json;
use sqlx::Connection as _;
use uuid::Uuid;

use super::World;
use crate::support::{Broker, Step, eventually, keyed, step};

#[tokio::test(flavor = "multi_thread")]
async fn only_what_commits_leaves() {
    let (world, outbox) = (World::new().await, Outbox::new());
    let relay = world.relay().await;

    let mut tx = world.pool.begin().await.unwrap();
    outbox.publish(&mut tx, &step("a", 0)).await.unwrap();
    outbox.publish_all(&mut tx, [&step("a", 0), &step("a", 0)]).await.unwrap();
    tx.rollback().await.unwrap();

    let mut tx = world.pool.begin().await.unwrap();
    outbox.publish(&mut tx, &step("a", 1)).await.unwrap();
    let mut savepoint = tx.begin().await.unwrap();
    outbox.publish(&mut savepoint, &step("a", 0)).await.unwrap();
    savepoint.rollback().await.unwrap();
    outbox.publish_all(&mut tx, [&step("a", 2), &step("a", 3)]).await.unwrap();
    outbox.publish_all(&mut tx, Vec::<Draft>::new()).await.unwrap();
    tx.commit().await.unwrap();

    assert_eq!(world.delivered(3), keyed((1..=3).map(|n| step("a", n))));
    eventually!(relay.stats.relayed() == 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_invalid_event_is_refused_and_the_transaction_goes_on() {
    let (world, outbox) = (World::new().await, Outbox::new());
    let valid = || Draft::new(&step("a", 1)).unwrap();
    let mut tx = world.pool.begin().await.unwrap();
    for (draft, complaint) in [
        (Draft::json("no spaces", "t", 1, &1).unwrap(), "a topic holds only"),
        (Draft::json("", "t", 1, &1).unwrap(), "a topic has 1 to 249"),
        (Draft::json("t", "a\0b", 1, &1).unwrap(), "no control characters"),
        (Draft::json("t", "t", 1, &"x".repeat(983_039)).unwrap(), "at most 983040 bytes"),
        (valid().version(0), "a version is"),
        (valid().version(u32::MAX), "a version is"),
        (valid().key("a\0b"), "no NUL"),
        (valid().key("k".repeat(4097)), "at most 4096 bytes"),
        (valid().header("event_id", "mine"), "cannot be named \"event_id\""),
        (valid().header("big", "h".repeat(8192)), "at most 8192 bytes"),
    ] {
        let refused = outbox.publish_all(&mut tx, [valid(), draft]).await.unwrap_err();
        assert!(matches!(&refused, Error::InvalidEvent(why) if why.contains(complaint)), "{refused}");
    }
    assert!(matches!(Draft::json("t", "t", 1, &[f64::NAN]), Err(Error::InvalidEvent(_))));
    outbox.publish(&mut tx, valid()).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(world.logged().await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_is_the_bare_payload_with_our_headers() {
    let (world, began) = (World::on(Broker::new(), 16).await, Utc::now() - chrono::Duration::seconds(1));
    let (id, payload) = (Uuid::now_v7(), json!({"text": "'); DROP TABLE x; -- \u{0} {now} omnibox.log é"}));
    let draft = Draft::json("steps", "odd", 1, &payload).unwrap();
    world.publish([draft.id(id).version(7).key("foobar").header("tenant", "a\né")]).await;
    let _relay = world.relay().await;

    let (partition, record) = world.broker.read("steps", |seen| !seen.is_empty()).remove(0);
    // Java's murmur2 of "foobar" is -790332482.
    assert_eq!(partition, (-790_332_482 & i32::MAX) % 16);
    assert_eq!(record.key.as_deref(), Some(&b"foobar"[..]));
    assert_eq!(record.value, Some(payload.to_string().into()));
    let headers =
        ["event_id", "event_type", "schema_version", "tenant"].map(|name| record.text(name).unwrap());
    assert_eq!(headers, [&id.to_string(), "odd", "7.0.0", "a\né"]);
    let occurred_at: DateTime<Utc> = record.text("occurred_at").unwrap().parse().unwrap();
    assert!((began..Utc::now()).contains(&occurred_at));
    assert_eq!(record.headers.len(), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_largest_event_that_is_accepted_reaches_the_broker() {
    let world = World::new().await;
    let draft = Draft::json("steps", "t".repeat(255), 1, &"x".repeat(983_038)).unwrap();
    let long = "\"".repeat(255);
    let draft = draft.key("k".repeat(4096)).source(&long).aggregate(&long, &long).tenant_id(&long);
    let draft = draft.correlation_id(&long).causation_id(&long).traceparent(&long);
    let draft = (10..109).fold(draft, |draft, n| draft.header(format!("{n:03}"), "v".repeat(78)));
    let largest = draft.header("h", "v".repeat(8192 - 99 * 81 - 1));
    world.publish([largest.clone(), largest.clone().id(Uuid::now_v7()), largest.id(Uuid::now_v7())]).await;
    let source = || long.clone();
    let formats = [
        Format::Bare,
        Format::OmniBoxEnvelope,
        Format::CloudEventsBinary { source: source() },
        Format::CloudEventsStructured { source: source() },
    ];
    for (name, format) in formats.into_iter().enumerate() {
        let relay = omnibox::Relay::new(name.to_string()).transport(world.broker.kafka().format(format));
        let relay = crate::support::Running::start(world.builder().relay_with(relay)).await;
        eventually!(relay.stats.relayed() == 3);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_that_restarts_resumes_where_it_stopped() {
    let world = World::new().await;
    for n in 1..=3 {
        world.publish([&step("a", n)]).await;
        let relay = world.relay().await;
        eventually!(relay.stats.relayed() > 0);
        relay.stop().await;
    }
    let seen = world.broker.read("steps", |seen| seen.iter().any(|seen| Step::of(seen).n == 3));
    assert_eq!(seen.iter().map(|seen| Step::of(seen).n).collect::<Vec<_>>(), [1, 2, 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn events_still_leave_after_somebody_has_emptied_the_log() {
    let world = World::new().await;
    world.publish([&step("a", 1), &step("a", 2)]).await;
    let _relay = world.relay().await;
    world.until_sent().await;
    world.execute("DELETE FROM omnibox.log").await;
    world.publish([&step("a", 3)]).await;
    assert_eq!(world.delivered(3)["a"], [1, 2, 3]);
}
