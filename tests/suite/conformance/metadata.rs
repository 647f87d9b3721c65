//! What travels beside a payload, and what a handler's events inherit.

use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use omnibox::{Draft, Error, Event, Handlers, On, Outbox, Tombstone};
use serde_json::Value;

use super::World;
use crate::support::{Raw, Running, Step, eventually, step};

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[tokio::test(flavor = "multi_thread")]
async fn metadata_reaches_the_handler() {
    let (world, seen) = (World::new().await, Arc::new(Mutex::new(Vec::new())));
    let time: DateTime<Utc> = "1969-07-20T20:17:40.123456Z".parse().unwrap();
    let draft = |n| {
        let draft = Draft::new(&step("a", n)).unwrap().source("shop").aggregate("order", 7).tenant_id("acme");
        draft
            .correlation_id("r")
            .causation_id("c")
            .traceparent(TRACE)
            .occurred_at(time)
            .header("channel", "web")
    };
    world.publish([draft(1)]).await;
    world.publish([draft(2), draft(3)]).await;
    world.publish([draft(4).idempotency_key("k"), draft(5).deliver_at(time)]).await;

    let kept = seen.clone();
    let handlers = world.handlers(move |event| {
        kept.lock().unwrap().push(event.clone());
        Ok(())
    });
    let service = Running::start(world.builder().relay().consume(world.settings(), handlers, ())).await;
    eventually!(service.stats.handled() == 5);
    for event in seen.lock().unwrap().iter() {
        let about = [event.source(), event.aggregate_type(), event.aggregate_id(), event.tenant_id()];
        assert_eq!(about, ["shop", "order", "7", "acme"].map(Some));
        let chain = [event.correlation_id(), event.causation_id(), event.traceparent()];
        assert_eq!(chain, ["r", "c", TRACE].map(Some));
        assert_eq!((event.occurred_at(), event.headers().get("channel")), (time, Some("web")));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handlers_event_inherits_from_its_cause() {
    let world = World::new().await;
    world.broker.create_topic("echoes", 1).await;
    let full = |n| {
        let raw = step("a", n).raw().header("correlation_id", "request").header("tenant_id", "acme");
        raw.header("traceparent", TRACE).header("source", "shop")
    };
    let odd = step("a", 4).raw().header("event_id", "i".repeat(5000)).header("tenant_id", "a\0b");
    let odd = odd.header("correlation_id", "c".repeat(256)).header("traceparent", [0xff]);
    world.broker.produce("steps", [full(1), step("a", 2).raw(), full(3), odd]).await;

    let handlers = Handlers::new().handle_in_transaction(On::<Step>::event("steps"), |step, tx, _| {
        Box::pin(async move {
            let echo = Draft::json("echoes", "echo", 1, &step.n)?.key("a");
            let echo = if step.n == 3 {
                echo.tenant_id("own").correlation_id("own").causation_id("own")
            } else {
                echo
            };
            // Not the outbox that the handler is given.
            Outbox::new().publish(tx, echo).await?;
            Ok(())
        })
    });
    let _service = Running::start(world.builder().relay().consume(world.settings(), handlers, ())).await;
    let seen = world.broker.read("echoes", |seen| seen.len() >= 4);
    let of = |index: usize| {
        ["correlation_id", "causation_id", "tenant_id", "traceparent", "source"]
            .map(|name| seen[index].1.text(name))
    };
    assert_eq!(of(0), [Some("request"), Some("a-1"), Some("acme"), Some(TRACE), None]);
    assert_eq!(of(1), [Some("a-2"), Some("a-2"), None, None, None]);
    assert_eq!(of(2), [Some("own"), Some("own"), Some("own"), Some(TRACE), None]);
    let digest = of(3)[1].unwrap();
    assert_eq!((digest.len(), of(3)), (36, [Some(digest), Some(digest), None, None, None]));
}

#[test]
fn a_cause_can_be_named_outside_a_handler() {
    let cause = Event::new(step("a", 1)).with_id("first").with_header("tenant_id", "acme");
    let arguments =
        Draft::new(&step("a", 2)).unwrap().correlation_id("own").caused_by(&cause).into_sql().unwrap();
    let value = |wanted| arguments.named().find(|(name, _)| *name == wanted).unwrap().1;
    assert_eq!(
        ["causation_id", "tenant_id", "correlation_id"].map(value),
        ["first", "acme", "own"].map(Some)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_header_cannot_stand_for_metadata() {
    let world = World::new().await;
    for name in ["source", "tenant_id", "correlation_id", "causation_id", "traceparent", "aggregate_id"] {
        let draft = Draft::json("steps", "t", 1, &Value::Null).unwrap().header(name, "x");
        let refused = Outbox::new().publish_standalone(&world.pool, draft).await.unwrap_err();
        assert!(matches!(&refused, Error::InvalidEvent(why) if why.contains(name)), "{refused}");
    }
    assert_eq!(world.logged().await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tombstone_published_on_its_own_has_a_key_and_no_value() {
    let world = World::new().await;
    let published =
        Outbox::new().publish_standalone(&world.pool, Draft::tombstone("steps", "a")).await.unwrap();
    let handlers = Handlers::new().handle(On::tombstones("steps"), |_: Event<Tombstone>, _| async { Ok(()) });
    let service = Running::start(world.builder().relay().consume(world.settings(), handlers, ())).await;
    eventually!(service.stats.handled() == 1);

    let (_, record) = world.broker.read("steps", |seen| !seen.is_empty()).remove(0);
    assert_eq!(record.text("event_id"), Some(&*published.id.to_string()));
    assert!(matches!(record, Raw { key: Some(key), value: None, .. } if key == b"a"));
}
