//! The router, from declarations to calls.

use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::{Connection, Sqlite, SqliteConnection, SqliteTransaction};

use super::{Resolution, Router};
use crate::message::Registration;
use crate::{
    DecodeError, Event, EventSchema, HandlerResult, Handlers, Headers, On, Outbox, State, Tombstone,
    event_handler,
    handler::Call,
    message::{Kind, Message, Origin, Record},
    store::AnyTransaction,
};

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "placed", version = 1)]
struct V1 {
    cents: i64,
}

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "placed", version = 2, migrates_from = V1)]
struct V2(i64);

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "placed", version = 4, migrates_from = V2)]
struct V4 {
    amount: i64,
}

impl From<V1> for V2 {
    fn from(old: V1) -> Self {
        Self(old.cents)
    }
}

impl From<V2> for V4 {
    fn from(old: V2) -> Self {
        Self { amount: old.0 }
    }
}

type Log = Arc<Mutex<Vec<String>>>;

crate::handlers!(state = Log, database = Sqlite);

#[event_handler(topic = "orders", event_type = "placed", version = 2)]
async fn second(event: Event<V2>, State(log): State<Log>) -> HandlerResult {
    let (token, attempt) = (event.idempotency_token(), event.attempt());
    log.lock().push(format!("{} from {:?}, attempt {attempt}, {token}", event.0, event.version()));
    Ok(())
}

#[event_handler(topic = "orders", event_type = "placed", version = 4)]
async fn fourth(tx: &mut SqliteTransaction<'_>, _: Outbox, event: Event<V4>) -> HandlerResult {
    save(tx, event.amount).await
}

#[event_handler(topic = "payments", event_type = "paid", version = any)]
async fn any_payment(event: Event<i64>, connection: &mut SqliteConnection) -> anyhow::Result<()> {
    anyhow::ensure!(*event > 0, "nothing was paid");
    save(connection, *event).await.map_err(anyhow::Error::msg)
}

#[event_handler(topic = "payments", event_type = any, version = any)]
async fn catch_all(event: Event<Value>, State(log): State<Log>) -> HandlerResult {
    log.lock().push(format!("{} {}", event.event_type(), *event));
    Ok(())
}

#[event_handler(topic = "payments", tombstones)]
async fn deleted(event: Event<Tombstone>, State(log): State<Log>) -> HandlerResult {
    log.lock().push(format!("deleted {:?}", event.key()));
    Ok(())
}

async fn save(connection: &mut SqliteConnection, amount: i64) -> HandlerResult {
    sqlx::query("INSERT INTO saved VALUES (?)").bind(amount).execute(connection).await?;
    Ok(())
}

async fn nothing<T, C>(_: Event<T>, _: C) -> HandlerResult {
    Ok(())
}

fn table(handlers: Handlers<Log, Sqlite>) -> (Router, Log) {
    let log = Log::default();
    (handlers.into_router("billing", log.clone()).unwrap(), log)
}

fn mistakes(handlers: Handlers<Log, Sqlite>) -> Vec<String> {
    handlers.into_router("billing", Log::default()).err().expect("a mistake")
}

fn here(line: u32) -> String {
    format!("{}:{line}", file!())
}

fn event(event_type: &str, version: impl Into<Option<u32>>) -> Kind<'_> {
    Kind::Event { event_type, version: version.into() }
}

/// The handler's own name, else the resolution.
fn resolve(router: &Router, topic: &str, kind: Kind<'_>) -> String {
    match router.resolve(topic, kind) {
        Resolution::Handler(id) => router.route(id).name().rsplit("::").next().unwrap().into(),
        other => format!("{other:?}"),
    }
}

fn message(topic: &str, event_type: &str, version: &str, json: Option<&str>) -> Arc<Message> {
    let mut headers = Headers::default();
    headers.push(b"event_type", Some(event_type.as_bytes()));
    headers.push(b"schema_version", Some(version.as_bytes()));
    let record = Record {
        topic: topic.into(),
        key: Some("k".into()),
        value: json.map(Into::into),
        headers,
        layout: None,
    };
    Message::read(record, Origin::default())
}

fn route_of<'r>(router: &'r Router, message: &Message) -> &'r super::Route {
    match router.resolve(&message.record.topic, message.kind()) {
        Resolution::Handler(id) => router.route(id),
        other => panic!("{other:?}"),
    }
}

/// Calls the handler as the inbox does, and returns what it saved through its transaction.
async fn deliver(router: &Router, message: Arc<Message>) -> HandlerResult<Vec<i64>> {
    let route = route_of(router, &message);
    let mut connection = SqliteConnection::connect("sqlite::memory:").await?;
    sqlx::query("CREATE TABLE saved (amount INTEGER)").execute(&mut connection).await?;
    let mut tx = AnyTransaction::Sqlite(connection.begin().await?);
    let lent = route.takes_transaction().then_some(&mut tx);
    route
        .call(Call {
            others: &[],
            message,
            group: &"billing".into(),
            attempt: 3,
            tx: lent,
            outbox: &Outbox::default(),
        })
        .await?;
    let AnyTransaction::Sqlite(mut tx) = tx else { unreachable!() };
    Ok(sqlx::query_scalar("SELECT amount FROM saved").fetch_all(&mut *tx).await?)
}

#[test]
fn a_version_goes_to_its_own_handler_else_to_the_nearest_that_it_migrates_to() {
    let (router, _) = table(handlers());
    let found = [1, 2, 3, 4, 5].map(|version| resolve(&router, "orders", event("placed", version)));
    assert_eq!(found, ["second", "second", "UnknownVersion", "fourth", "UnknownVersion"]);
    assert_eq!(resolve(&router, "orders", event("placed", None)), "UnknownVersion");
}

#[test]
fn a_handler_of_any_version_gets_only_what_no_other_takes() {
    let handlers = handlers().handle(On::<Value>::version("orders", "placed", 1), nothing);
    let handlers = handlers.handle(On::<Value>::any_version("orders", "placed"), nothing);
    let (exact, any) = (here(line!() - 2), here(line!() - 1));
    let (router, _) = table(handlers);
    let found =
        [Some(1), Some(2), Some(3), Some(5), None].map(|v| resolve(&router, "orders", event("placed", v)));
    assert_eq!(found, [&exact, "second", &any, &any, &any]);
}

#[test]
fn an_unknown_version_of_a_handled_type_never_falls_to_the_rest_of_the_topic() {
    for handlers in
        [handlers().ignore_rest("orders"), handlers().handle(On::<Value>::any_type("orders"), nothing)]
    {
        let (router, _) = table(handlers);
        assert_eq!(resolve(&router, "orders", event("placed", 5)), "UnknownVersion");
        assert_eq!(resolve(&router, "orders", event("placed", None)), "UnknownVersion");
    }
}

#[test]
fn a_type_without_handlers_goes_to_the_catch_all_unless_it_is_ignored() {
    let (router, _) = table(handlers().ignore("payments", "viewed").ignore("payments", "viewed"));
    assert_eq!(resolve(&router, "payments", event("refunded", 9)), "catch_all");
    assert_eq!(resolve(&router, "payments", event("refunded", None)), "catch_all");
    assert_eq!(resolve(&router, "payments", event("viewed", 9)), "Ignored");
    assert_eq!(resolve(&router, "orders", event("viewed", 1)), "UnknownType");
    assert_eq!(resolve(&router, "elsewhere", event("placed", 2)), "UnknownType");
}

#[test]
fn tombstones_go_only_to_a_handler_that_asks() {
    let (router, _) = table(handlers().handle(On::<Value>::any_type("orders"), nothing));
    assert_eq!(resolve(&router, "payments", Kind::Tombstone), "deleted");
    assert_eq!(resolve(&router, "orders", Kind::Tombstone), "UnknownType");
}

#[test]
fn ignoring_the_rest_covers_types_and_tombstones_without_a_handler() {
    let (router, _) = table(handlers().ignore_rest("orders"));
    assert_eq!(resolve(&router, "orders", event("viewed", 1)), "IgnoredRest");
    assert_eq!(resolve(&router, "orders", Kind::Tombstone), "IgnoredRest");
    assert_eq!(resolve(&router, "orders", event("placed", 2)), "second");

    let (router, _) = table(handlers().ignore_rest("orders").handle(On::tombstones("orders"), nothing));
    assert_eq!(resolve(&router, "orders", Kind::Tombstone), here(line!() - 1));
}

#[test]
fn topics_and_registrations_list_handlers_but_not_ignores() {
    let (router, _) = table(handlers().ignore("orders", "viewed").ignore_rest("retired"));
    assert_eq!(router.topics(), ["orders", "payments"]);
    let expected = [
        ("orders", Registration::Type("placed".into())),
        ("payments", Registration::Type("paid".into())),
        ("payments", Registration::AnyType),
        ("payments", Registration::Tombstones),
    ];
    assert_eq!(router.registrations(), expected.map(|(topic, what)| (topic.to_owned(), what)));
}

#[test]
fn every_mistake_is_reported_at_once_with_its_place() {
    let first = line!() + 2;
    let handlers = handlers()
        .handle(On::<V2>::event("orders"), nothing)
        .handle(On::<Value>::any_type("new orders"), nothing)
        .handle(On::<Value>::version("orders", "paid", 0), nothing)
        .ignore("orders", "")
        .ignore("payments", "paid")
        .ignore_rest("payments");
    let expected = [
        (1, "a topic holds only"),
        (2, "a version is a number"),
        (
            0,
            "has 2 handlers for \"placed\" version 2 on topic \"orders\": `omnibox::consuming::router::tests::second` at ",
        ),
        (3, "an event type has"),
        (4, "any_payment` at "),
        (5, "catch_all` at "),
    ];
    let found = mistakes(handlers);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (mistake, (line, words)) in found.iter().zip(expected) {
        assert!(mistake.starts_with("group \"billing\" "), "{mistake}");
        assert!(mistake.contains(words) && mistake.contains(&here(first + line)), "{mistake}");
    }
}

#[test]
fn a_group_without_handlers_is_a_mistake_at_its_mounting_line() {
    crate::handlers!(name = Empty, state = Log, database = Sqlite);
    let expected = format!("has no handlers: its set, made at {}, is empty", here(line!() - 1));
    let found = mistakes(Empty::handlers().ignore_rest("orders"));
    assert!(matches!(&found[..], [mistake] if mistake.contains(&expected)), "{found:?}");
}

#[tokio::test]
async fn a_handler_gets_its_migrated_event_and_its_state() {
    let (router, log) = table(handlers());
    let old = message("orders", "placed", "1", Some(r#"{"cents": 5}"#));
    let expected = format!("5 from Some(1), attempt 3, {}", old.token("billing"));
    assert!(!route_of(&router, &old).takes_transaction());
    deliver(&router, old).await.unwrap();
    deliver(&router, message("payments", "refunded", "x", Some("[1]"))).await.unwrap();
    deliver(&router, message("payments", "paid", "1", None)).await.unwrap();
    assert_eq!(*log.lock(), [&expected, "refunded [1]", "deleted Some(\"k\")"]);
}

#[tokio::test]
async fn a_handler_writes_through_the_transaction_or_its_connection() {
    let (router, _) = table(handlers());
    assert_eq!(
        deliver(&router, message("orders", "placed", "4", Some(r#"{"amount": 7}"#))).await.unwrap(),
        [7]
    );
    assert_eq!(deliver(&router, message("payments", "paid", "9", Some("8"))).await.unwrap(), [8]);
}

#[tokio::test]
async fn a_handlers_own_error_type_is_retried() {
    let (router, _) = table(handlers());
    let error = deliver(&router, message("payments", "paid", "1", Some("0"))).await.unwrap_err();
    assert_eq!(format!("{error:?}"), "Failed: nothing was paid");
}

#[tokio::test]
async fn an_undecodable_payload_fails_permanently_and_the_check_foresees_it() {
    let (router, log) = table(handlers());
    for bad in [
        message("orders", "placed", "1", Some(r#"{"cents": "five"}"#)),
        message("payments", "x", "1", Some("{")),
    ] {
        let foreseen = route_of(&router, &bad).check(&bad).unwrap_err();
        let error = deliver(&router, bad).await.unwrap_err();
        assert!(error.is_permanent());
        assert_eq!(error.downcast_ref::<DecodeError>().unwrap().to_string(), foreseen.to_string());
    }
    let good = message("orders", "placed", "2", Some("5"));
    route_of(&router, &good).check(&good).unwrap();
    assert!(log.lock().is_empty(), "no handler ran");
}

#[tokio::test]
async fn closures_get_the_state_of_their_own_set_and_the_transaction() {
    let doubling = Handlers::<i64, Sqlite>::new()
        .handle_in_transaction(On::<V4>::event("imports"), |event, tx, context| {
            Box::pin(save(tx, event.amount * context.state))
        });
    let logging = handlers().handle(On::<String>::any_type("imports"), |event, context| async move {
        context.state.lock().push(event.into_payload());
        Ok(())
    });
    let (router, log) = table(logging.merge(doubling.with_state(2)));
    assert_eq!(
        deliver(&router, message("imports", "placed", "1", Some(r#"{"cents": 5}"#))).await.unwrap(),
        [10]
    );
    deliver(&router, message("imports", "note", "1", Some(r#""hello""#))).await.unwrap();
    assert_eq!(*log.lock(), ["hello"]);
}

#[test]
fn the_log_lists_the_table_in_order() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(file.reopen().unwrap()).with_ansi(false).finish();
    let (router, _) = table(handlers().ignore("orders", "viewed"));
    tracing::subscriber::with_default(subscriber, || router.log("billing"));
    let log = std::fs::read_to_string(file).unwrap();
    let expected = [
        "::second",
        "::fourth",
        "::any_payment",
        "::catch_all",
        "::deleted",
        "ignoring any version of \"viewed\"",
    ];
    assert_eq!(log.lines().count(), expected.len(), "{log}");
    assert!(
        log.lines().zip(expected).all(|(line, words)| line.contains(words) && line.contains("billing")),
        "{log}"
    );
}
