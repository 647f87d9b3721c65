//! A table's changes as events.

use omnibox::{
    Error, Handlers, On,
    admin::{Capture, Operation},
};
use serde_json::{Value, json};

use super::{Db, World};
use crate::support::{Running, Step, TestDriver, eventually};

async fn with_users() -> (World, Capture) {
    let world = World::new().await;
    world.execute("CREATE TABLE users (id integer PRIMARY KEY, name text, password text)").await;
    (world, Capture::new("users", "steps").columns(["name", "id"]).key(["id"]))
}

/// The type, key and payload of each event in the log.
async fn logged(world: &World) -> Vec<(String, String, Value)> {
    let sql = format!(
        "SELECT event_type || '|' || key || '|' || payload, position FROM {}log ORDER BY 2",
        Db::PREFIX
    );
    let read = |(row, _): (String, i64)| {
        let parts = Vec::from_iter(row.splitn(3, '|'));
        (parts[0].into(), parts[1].into(), serde_json::from_str(parts[2]).unwrap())
    };
    Db::pairs(&world.pool, sql).await.into_iter().map(read).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_to_chosen_columns_become_events() {
    let (world, capture) = with_users().await;
    world.admin.capture(&capture).await.unwrap();
    world.admin.capture(&capture).await.unwrap();
    world.execute("BEGIN; INSERT INTO users VALUES (9, 'never', ''); ROLLBACK").await;
    world
        .execute(
            "INSERT INTO users VALUES (1, NULL, 'secret');
             UPDATE users SET password = 'other'; UPDATE users SET name = name;
             UPDATE users SET name = 'Ada'; DELETE FROM users",
        )
        .await;
    let event =
        |kind: &str, name: Value| (format!("users.{kind}"), "1".into(), json!({"id": 1, "name": name}));
    let expected =
        [event("created", Value::Null), event("updated", json!("Ada")), event("deleted", json!("Ada"))];
    assert_eq!(logged(&world).await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn generated_sql_feeds_a_typed_handler() {
    let world = World::new().await;
    world.execute("CREATE TABLE walks (key text, n bigint)").await;
    let capture = Capture::new("walks", "steps").columns(["key", "n"]).key(["key"]).version(3);
    let sql = world.admin.capture_sql(&capture).await.unwrap();
    world.execute("INSERT INTO walks VALUES ('a', 0)").await;
    Db::execute(&mut *world.pool.acquire().await.unwrap(), sql).await.unwrap();
    world.execute("INSERT INTO walks VALUES ('a', 1), ('a', 2)").await;

    let created = On::<Step>::version("steps", "walks.created", 3);
    let handlers = Handlers::new()
        .handle_in_transaction(created, |step, tx, _| Box::pin(async move { Ok(step.apply(tx).await?) }));
    let service = Running::start(world.builder().relay().consume(world.settings(), handlers, ())).await;
    eventually!(service.stats.handled() == 2);
    assert_eq!(world.effects().await["a"], [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_capture_is_replaced_and_removed() {
    let (world, capture) = with_users().await;
    world.admin.capture(&capture).await.unwrap();
    let deletes = capture.clone().operations([Operation::Delete]).type_prefix("user").key(["id", "name"]);
    world.admin.capture(&deletes).await.unwrap();
    world
        .execute("INSERT INTO users VALUES (1, 'a', ''); UPDATE users SET name = 'b'; DELETE FROM users")
        .await;

    assert!(!world.admin.remove_capture(&Capture::new("users", "other")).await.unwrap());
    assert!(world.admin.remove_capture(&capture).await.unwrap());
    assert!(!world.admin.remove_capture(&capture).await.unwrap());
    let actions = world.admin.actions(2).await.unwrap();
    assert_eq!(Vec::from_iter(actions.iter().map(|action| &*action.kind)), ["remove capture", "capture"]);
    world.execute("INSERT INTO users VALUES (2, 'a', ''); DELETE FROM users").await;
    let [(event_type, key, _)] = &logged(&world).await[..] else { panic!("not one event") };
    assert_eq!((&**event_type, serde_json::from_str(key).unwrap()), ("user.deleted", json!([1, "b"])));
}

#[tokio::test(flavor = "multi_thread")]
async fn odd_names_stay_names() {
    let world = World::new().await;
    let (table, odd) = ("Or\"der's; --", "a\"'\\ $body$ {now} omnibox.log");
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let run = async |sql| Db::execute(&mut *world.pool.acquire().await.unwrap(), sql).await.unwrap();
    run(format!("CREATE TABLE {} ({} text, chosen text, payload text)", quoted(table), quoted(odd))).await;
    let capture =
        Capture::new(table, "steps").columns([odd, "chosen", "payload"]).key([odd]).type_prefix(odd);
    world.admin.capture(&capture).await.unwrap();
    run(format!("INSERT INTO {0} VALUES ('k', 'c', 'p'); UPDATE {0} SET chosen = 'C'", quoted(table))).await;
    let payload = json!({odd: "k", "chosen": "C", "payload": "p"});
    assert_eq!(logged(&world).await[1], (format!("{odd}.updated"), "k".into(), payload));
}

#[tokio::test(flavor = "multi_thread")]
async fn mistakes_are_refused_by_name() {
    let (world, capture) = with_users().await;
    let log = match Db::PREFIX.strip_suffix('.') {
        Some(schema) => Capture::new("log", "steps").table_schema(schema),
        None => Capture::new("omnibox_log", "steps"),
    };
    for (capture, complaint) in [
        (capture.clone().columns(["id", "nmae"]), "no column \"nmae\""),
        (capture.clone().key(["uid"]), "no column \"uid\""),
        (capture.clone().columns(["id", "id"]), "\"id\" is chosen twice"),
        (capture.clone().operations([]), "needs an operation"),
        (Capture::new("users", "steps").key(["id"]), "needs `columns`"),
        (Capture::new("users", "steps").columns(["id"]), "needs a `key`"),
        (Capture::new("users", "no spaces"), "a topic holds only"),
        (Capture::new("usres", "steps"), "no table \"usres\""),
        (Capture::new("a\0b", "steps"), "no NUL"),
        (log.columns(["topic"]).key(["key"]), "the log cannot be captured"),
    ] {
        let refused = world.admin.capture(&capture).await.unwrap_err();
        assert!(matches!(refused, Error::Setup(_)) && refused.to_string().contains(complaint), "{refused}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_whose_event_is_too_large_fails() {
    let (world, capture) = with_users().await;
    world.admin.capture(&capture).await.unwrap();
    let insert = format!("INSERT INTO users VALUES (1, '{}', '')", "x".repeat(983_040));
    let refused = Db::execute(&mut *world.pool.acquire().await.unwrap(), insert).await.unwrap_err();
    assert!(refused.to_string().contains("a payload has at most 983040 bytes"), "{refused}");
    assert_eq!(world.count("users").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn values_that_json_lacks_become_text() {
    let world = World::new().await;
    let (bytes, infinity, hex) = match Db::PREFIX {
        "omnibox." => ("'\\x00ff'", "'Infinity'", "\\x00ff"),
        _ => ("x'00ff'", "9e999", "00ff"),
    };
    world.execute("CREATE TABLE readings (id bytea, level float8, notes json)").await;
    world
        .admin
        .capture(&Capture::new("readings", "steps").columns(["id", "level", "notes"]).key(["id"]))
        .await
        .unwrap();
    world
        .execute(format!(
            "INSERT INTO readings VALUES ({bytes}, {infinity}, '1'); UPDATE readings SET notes = '1'"
        ))
        .await;
    let payload = json!({"id": hex, "level": "Infinity", "notes": 1});
    assert_eq!(logged(&world).await, [("readings.created".into(), hex.into(), payload)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_go_without_a_delete_statement_are_published_as_deleted() {
    let world = World::new().await;
    world.execute("CREATE TABLE users (id integer PRIMARY KEY, name text); CREATE UNIQUE INDEX by_name ON users (lower(name))").await;
    world.execute("INSERT INTO users VALUES (1, 'ada'), (2, 'bo'), (3, 'cy')").await;
    let capture = Capture::new("users", "steps").columns(["id", "name"]).key(["id"]);
    world.admin.capture(&capture.operations([Operation::Delete])).await.unwrap();
    world.execute(match Db::PREFIX {
        "omnibox." => "TRUNCATE users",
        _ => "INSERT OR IGNORE INTO users VALUES (9, 'CY'); INSERT OR REPLACE INTO users VALUES (1, 'di');
              INSERT OR REPLACE INTO users (name) VALUES ('BO'); UPDATE OR REPLACE users SET name = 'cy' WHERE id = 1",
    })
    .await;
    let deleted =
        |(id, name): (i64, &str)| ("users.deleted".into(), id.to_string(), json!({"id": id, "name": name}));
    assert_eq!(logged(&world).await, [(1, "ada"), (2, "bo"), (3, "cy")].map(deleted));
}
