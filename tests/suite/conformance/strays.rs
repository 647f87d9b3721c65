//! Guarantee 6: nothing is dropped in silence.

use std::sync::{Arc, Mutex};

use omnibox::{On, admin::MessageState::*};
use serde_json::Value;

use super::World;
use crate::support::{Broker, Raw, eventually, keyed, step};

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_decoded_is_stored_byte_for_byte_with_its_reason() {
    let world = World::on(Broker::new(), 1).await;
    let mut binary = Raw { key: Some(vec![0, 0xff]), ..step("binary", 1).raw() }.value([0xff, 0, 0xfe]);
    binary.headers.extend([("twice".into(), Some(vec![0xff, 0])), ("twice".into(), Some(Vec::new()))]);
    let records = [
        (binary.header("event_id", [0, 0xff].repeat(5000)), "expected value"),
        (step("wrong", 1).raw().value(r#"{"key": "wrong", "n": "secret"}"#), "secret"),
        (step("deep", 1).raw().value("[".repeat(100_000)), "step"),
        (step("version", 1).raw().header("schema_version", "99999999999999999999"), "names no version"),
    ];
    let fine =
        step("fine", 1).raw().value("\u{feff}{\"key\": \"fine\", \"n\": 1}").header("schema_version", "v1");
    world.broker.produce("steps", records.iter().map(|(raw, _)| raw.clone()).chain([fine])).await;
    let _service = world.consume(world.handlers(|_| Ok(()))).await;

    eventually!(world.broker.committed("steps", &world.group) == 5);
    assert_eq!(world.effects().await, keyed([step("fine", 1)]));
    let stored = world.stored().await;
    for (raw, reason) in records {
        let found = stored.iter().find(|message| message.record().key() == raw.key.as_deref()).unwrap();
        assert_eq!((found.state, found.record().value()), (Dead, raw.value.as_deref()));
        assert!(
            found
                .record()
                .headers()
                .iter()
                .eq(raw.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref())))
        );
        assert!(found.error.as_ref().unwrap().contains(reason), "{:?}", found.error);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_offset_is_committed_only_once_its_record_is_stored() {
    let world = World::on(Broker::new(), 1).await;
    world.execute("ALTER TABLE omnibox.messages RENAME COLUMN stored_at TO broken").await;
    world
        .broker
        .produce("steps", [step("a", 1).raw(), step("b", 1).raw().value("?"), step("c", 1).raw()])
        .await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(service.stats.handled() == 2 && service.stats.failures() > 2);
    service.stop().await;
    assert_eq!(world.broker.committed("steps", &world.group), 1);

    world.execute("ALTER TABLE omnibox.messages RENAME COLUMN broken TO stored_at").await;
    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.states().await == [Dead] && world.broker.committed("steps", &world.group) == 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unhandled_type_holds_nothing_and_can_be_replayed() {
    let world = World::new().await;
    let of_type = |n, event_type| step("a", n).raw().header("event_type", event_type);
    let tombstone = Raw { value: None, ..step("a", 4).raw() };
    world
        .broker
        .produce("steps", [of_type(1, "other"), of_type(2, "noise"), of_type(3, "step"), tombstone])
        .await;
    let handlers = world.handlers(|_| Ok(())).ignore("steps", "noise");
    let service = world.consume(handlers.clone()).await;
    eventually!((service.stats.handled(), service.stats.skipped()) == (1, 2));
    assert_eq!(world.states().await, [Unhandled]);
    service.stop().await;

    let replayed = Arc::<Mutex<Vec<Value>>>::default();
    let seen = replayed.clone();
    let handlers = handlers.handle(On::<Value>::any_version("steps", "other"), move |event, _| {
        seen.lock().unwrap().push(event.into_payload());
        async { Ok(()) }
    });
    let _service = world.consume(handlers).await;
    assert!(world.retry(world.stored().await[0].number).await);
    eventually!(world.stored().await.is_empty());
    assert_eq!(*replayed.lock().unwrap(), [serde_json::json!({"key": "a", "n": 1})]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tombstone_goes_to_a_handler_that_asks_for_it() {
    let world = World::new().await;
    world
        .broker
        .produce("steps", [step("a", 1).raw(), Raw { key: Some("a".into()), ..Raw::default() }])
        .await;
    let handlers =
        world.handlers(|_| Ok(())).handle_in_transaction(On::tombstones("steps"), |gone, tx, _| {
            Box::pin(async move { Ok(step(gone.key().unwrap(), -1).apply(tx).await?) })
        });
    let _service = world.consume(handlers).await;
    eventually!(world.count("effects").await == 2);
    assert_eq!(world.effects().await["a"], [1, -1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn records_that_expired_unread_are_recorded_as_lost() {
    let world = World::on(Broker::mocked(), 1).await;
    world.produce([step("a", 0)]).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(service.stats.handled() == 1);
    service.stop().await;
    assert_eq!(world.admin.lost_ranges(&world.group).await.unwrap(), []);

    // The mock cluster keeps 5 MiB of a partition.
    for n in 1..=12 {
        world.broker.produce("steps", [step("a", n).raw().header("padding", vec![b'x'; 900_000])]).await;
    }
    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.effects().await["a"].contains(&12));
    let (first_kept, lost) =
        (world.effects().await["a"][1], world.admin.lost_ranges(&world.group).await.unwrap());
    assert!(
        matches!(&lost[..], [lost] if lost.topic == "steps" && lost.offsets == (1..=first_kept - 1)),
        "{lost:?}"
    );
}
