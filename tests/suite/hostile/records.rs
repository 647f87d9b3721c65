//! Whatever a producer sends is handled, or stored with its reason, and the records after it flow.

use omnibox::{
    Draft, Handlers, Headers, On, Outbox, Record,
    admin::MessageState::{self, *},
};

use super::{Db, World};
use crate::support::{Broker, Raw, Running, Step, eventually, step};

/// What is done to a sound record.
type Change = fn(Raw) -> Raw;

fn also(mut raw: Raw, name: &str, value: Option<&[u8]>) -> Raw {
    raw.headers.push((name.into(), value.map(Into::into)));
    raw
}

fn with_member(raw: Raw, member: &str) -> Raw {
    let rest = raw.value.clone().unwrap();
    raw.value([b"{", member.as_bytes(), b",", &rest[1..]].concat())
}

fn text(raw: &Raw) -> String {
    String::from_utf8(raw.value.clone().unwrap()).unwrap()
}

const HANDLED: &[Change] = &[
    |raw| raw.clone().value(format!("\u{feff}{}", text(&raw))),
    |raw| raw.clone().value(format!("\r\n\t {}\r\n", text(&raw).replace(',', ",\r\n"))),
    |raw| with_member(raw, r#""note": "a\u0000b""#),
    |raw| with_member(raw, r#""huge": 1e999, "long": 123456789012345678901234567890123456789012345"#),
    |raw| with_member(raw, &format!(r#""deep": {}{}"#, "[".repeat(100_000), "]".repeat(100_000))),
    |raw| with_member(raw, r#""payload": {"key": "decoy", "n": 0}"#),
    |raw| Raw { key: None, ..raw },
    |raw| Raw { key: Some(Vec::new()), ..raw },
    |raw| Raw { key: Some([0, 0xff].repeat(50_000)), ..raw },
    |raw| raw.header("event_id", [0, 0xff].repeat(50_000)),
    // These two differ only in bytes that are not text.
    |raw| raw.header("event_id", [0xfe]),
    |raw| raw.header("event_id", [0xff]),
    |raw| raw.header("event_id", " "),
    |raw| also(raw, "event_id", None),
    |raw| also(raw.header("event_type", "other"), "event_type", Some(b" step ")),
    |raw| also(also(raw, "schema_version", None), "", Some(b"")),
    |raw| raw.header("schema_version", "V1.99999999999999999999.x"),
    |raw| raw.header("occurred_at", "+999999999-99-99").header("traceparent", [0xff, 0]),
    |raw| {
        raw.header("correlation_id", "a\0b").header("tenant_id", "x".repeat(100_000)).header("source", "\0")
    },
    |raw| (0..5000).fold(raw, |raw, _| also(raw, "again", Some(&[0xff]))),
    |raw| Raw { timestamp: Some(i64::MAX), ..raw },
    |raw| Raw { timestamp: Some(-5), ..raw },
];

const STORED: &[(Change, MessageState, &str)] = &[
    (|raw| raw.value(""), Dead, "EOF"),
    (|raw| raw.value("\u{feff}"), Dead, "EOF"),
    (|raw| raw.value("null"), Dead, "null"),
    (|raw| raw.value([0, 0xff, 0xfe]), Dead, "expected value"),
    (
        |raw| raw.clone().value(Vec::from_iter(text(&raw).encode_utf16().flat_map(u16::to_le_bytes))),
        Dead,
        "line 1",
    ),
    (|raw| raw.clone().value(text(&raw).repeat(2)), Dead, "trailing"),
    (|raw| raw.value(r#"{"key":"#.repeat(50_000)), Dead, "$.key"),
    (|raw| raw.value(r#"{"key": "a", "n": 9223372036854775808}"#), Dead, "$.n"),
    (|raw| raw.value(r#"{"key": "a", "n": -1e999}"#), Dead, "out of range"),
    (|raw| raw.value(r#"{"key": "\ud800", "n": 1}"#), Dead, "$.key"),
    (|raw| raw.value(format!(r#"{{"key": "a", "n": "\u0000{}"}}"#, "x".repeat(100_000))), Dead, "$.n"),
    (|raw| with_member(raw, r#""n": 1"#), Dead, "duplicate field"),
    (|raw| raw.header("content-type", "application/cloudevents+json"), Dead, "CloudEvent"),
    (|raw| raw.header("schema_version", "0"), Dead, "names no version"),
    (|raw| raw.header("schema_version", "-1"), Dead, "names no version"),
    (|raw| raw.header("schema_version", "2147483648"), Dead, "names no version"),
    (|raw| raw.header("schema_version", [0xff, 0]), Dead, "names no version"),
    (|raw| raw.header("schema_version", "2147483647"), Waiting, "version 2147483647"),
    (|raw| Raw { headers: Vec::new(), ..raw }, Unhandled, "\"steps\""),
    (|raw| also(raw, "event_type", None), Unhandled, "\"steps\""),
    (|raw| raw.header("event_type", [0, 0xff].repeat(50_000)), Unhandled, "no binary"),
];

/// What it publishes inherits from the careless headers.
fn echoing() -> Handlers<(), Db> {
    Handlers::new().handle_in_transaction(On::<Step>::event("steps"), |step, tx, _| {
        Box::pin(async move {
            Outbox::new().publish(tx, Draft::json("echoes", "echo", 1, &step.occurred_at())?).await?;
            Ok(step.apply(tx).await?)
        })
    })
}

fn record_of(Raw { key, value, headers, .. }: Raw) -> Record {
    let record = value.map_or_else(|| Record::tombstone("steps"), |value| Record::new("steps", value));
    key.into_iter().fold(record, Record::with_key).with_headers(Headers::from_iter(headers))
}

async fn careless_records(land_first: bool) {
    let world = World::on(Broker::mocked(), 1).await;
    let sound = Vec::from_iter((0..HANDLED.len()).map(|n| step(format!("sound {n}"), 0)));
    let handled = Vec::from_iter(HANDLED.iter().zip(&sound).map(|(change, step)| change(step.raw())));
    let stored = Vec::from_iter(STORED.iter().zip(0..).map(|((change, ..), n)| change(step(n, 0).raw())));
    let all = [&stored[..], &[Raw::default()], &handled].concat();
    world.expect(sound).await;
    world.broker.produce("steps", all.clone()).await;
    let group = if land_first { world.settings().land_first() } else { world.settings() };
    let service = Running::start(world.builder().consume(group, echoing(), ())).await;

    world.check_effects().await;
    eventually!(world.broker.committed("steps", &world.group) == all.len() as i64);
    eventually!(world.stored().await.iter().all(|message| message.error.is_some()));
    let found = world.stored().await;
    assert_eq!((found.len(), service.stats.skipped()), (stored.len(), 1));
    for (raw, (_, state, reason)) in stored.into_iter().zip(STORED) {
        let sent = record_of(raw);
        let found = found.iter().find(|message| message.record().key() == sent.key()).unwrap();
        assert!(
            found.record().value() == sent.value() && found.record().headers() == sent.headers(),
            "{reason}"
        );
        let error = found.error.as_ref().unwrap();
        assert!(found.state == *state && error.contains(reason) && error.len() < 5000, "{found:?}: {error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_careless_record_is_handled_or_stored_whole() {
    careless_records(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_has_the_same_outcome_when_it_runs_from_the_store() {
    careless_records(true).await;
}
