//! Records as frameworks really write them, with no setting.

use std::sync::{Arc, Mutex};

use omnibox::{Draft, Handlers, On};
use serde_json::value::RawValue;

use super::{Db, World};
use crate::support::{Broker, Raw, Running, eventually, step};

fn raw(value: Option<&str>, headers: &[(&str, &str)]) -> Raw {
    let raw = Raw { key: Some("a".into()), value: value.map(Into::into), ..Raw::default() };
    headers.iter().fold(raw, |raw, (name, value)| raw.header(name, value))
}

type Seen = Arc<Mutex<Vec<String>>>;

/// Notes each event of these types as `type id version tenant payload`, and each tombstone.
fn noting(types: &[&str], seen: &Seen) -> Handlers<(), Db> {
    let tombstones = seen.clone();
    let handlers = Handlers::new().handle(On::tombstones("steps"), move |_, _| {
        tombstones.lock().unwrap().push("tombstone".into());
        async { Ok(()) }
    });
    types.iter().fold(handlers, |handlers, name| {
        let seen = seen.clone();
        handlers.handle(On::<Box<RawValue>>::any_version("steps", *name), move |event, _| {
            let (version, tenant) = (event.version().unwrap(), event.tenant_id().unwrap_or("-"));
            seen.lock().unwrap().push(format!(
                "{} {} {version} {tenant} {}",
                event.event_type(),
                event.id(),
                event.get()
            ));
            async { Ok(()) }
        })
    })
}

/// Each record comes twice, and is handled once.
async fn are_read_as(types: &[&str], cases: &[(Raw, &str)]) {
    let (world, seen) = (World::on(Broker::new(), 1).await, Seen::default());
    world.broker.produce("steps", cases.iter().chain(cases).map(|(raw, _)| raw.clone())).await;
    let service = world.consume(noting(types, &seen)).await;
    eventually!(world.broker.committed("steps", &world.group) == 2 * cases.len() as i64);
    assert_eq!(*seen.lock().unwrap(), Vec::from_iter(cases.iter().map(|(_, read)| *read)));
    assert_eq!(service.stats.duplicates(), cases.len() as u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn cloudevents_are_known_without_data_and_however_they_are_announced() {
    let structured = |id| {
        format!(r#"{{"specversion": "1.0", "id": "{id}", "source": "/s", "type": "paid", "data": 10.50}}"#)
    };
    let media_type = "application/cloudevents+json; charset=utf-8";
    let cases = [
        (raw(None, &[("ce_id", "1"), ("ce_type", "paid")]), "paid 1 1 - null"),
        (raw(None, &[("ce_id", "2"), ("ce_type", "has no handler")]), "tombstone"),
        (raw(Some(&structured(3)), &[]), "paid 3 1 - 10.50"),
        (raw(Some(&structured(4)), &[("contentType", media_type)]), "paid 4 1 - 10.50"),
        (raw(Some(&structured(5)), &[("content-type", &format!("{media_type:?}"))]), "paid 5 1 - 10.50"),
        (
            raw(Some("6"), &[("CE-Id", "6"), ("ce-type", "paid"), ("Ce_TenantId", "north")]),
            "paid 6 1 north 6",
        ),
    ];
    are_read_as(&["paid"], &cases).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn header_values_may_be_json() {
    let quoted = [
        ("event_id", r#""1""#),
        ("event_type", r#""p\u0061id""#),
        ("schema_version", r#""2.0.0""#),
        ("tenant_id", r#""north""#),
    ];
    let cases = [
        (raw(Some("1"), &quoted), "paid 1 2 north 1"),
        (raw(Some("3"), &[("ce_id", r#""3""#), ("ce_type", r#""paid""#)]), "paid 3 1 - 3"),
    ];
    are_read_as(&["paid"], &cases).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn debezium_may_have_the_type_in_its_envelope() {
    let envelope = r#"{"eventType": "paid", "payload": "{\"cents\": 31415926535897932384626}"}"#;
    let with_schema = format!(r#"{{"schema": {{"type": "struct"}}, "payload": {envelope}}}"#);
    let cases = [
        (raw(Some(envelope), &[("id", "1")]), r#"paid 1 1 - {"cents": 31415926535897932384626}"#),
        (raw(Some(&with_schema), &[("id", "2")]), r#"paid 2 1 - {"cents": 31415926535897932384626}"#),
    ];
    are_read_as(&["paid"], &cases).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_finds_a_handler_as_it_is_written_is_read_no_other_way() {
    let envelope = r#"{"eventType": "paid", "payload": 1}"#;
    let cases = [
        (raw(Some(envelope), &[("id", "1")]), &*format!("steps 1 1 - {envelope}")),
        (raw(Some("2"), &[("event_id", "2"), ("event_type", r#""paid""#)]), r#""paid" 2 1 - 2"#),
    ];
    are_read_as(&["paid", "steps", r#""paid""#], &cases).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn our_own_tombstone_stays_one_whatever_its_headers() {
    let (world, seen) = (World::new().await, Seen::default());
    world.publish([Draft::tombstone("steps", "a").header("ce_id", "1").header("ce_type", "paid")]).await;
    let handlers = noting(&["paid", "tombstone"], &seen);
    let service = Running::start(world.builder().relay().consume(world.settings(), handlers, ())).await;
    eventually!(service.stats.handled() == 1);
    assert_eq!(*seen.lock().unwrap(), ["tombstone"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_version_may_be_the_only_header_in_quotes() {
    let world = World::new().await;
    world.broker.produce("steps", [step("a", 1).raw().header("schema_version", r#""1.0.0""#)]).await;
    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.count("effects").await == 1);
}
