//! Publishing from SQL, and running without the right to change tables.

use omnibox::{Admin, Draft, Outbox};

use uuid::Uuid;

use super::World;
use crate::support::{Running, eventually, step};

#[tokio::test(flavor = "multi_thread")]
async fn a_trigger_publishes_with_named_arguments() {
    let world = World::new().await;
    world
        .execute(
            "CREATE TABLE walks (key text, n int);
             CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                PERFORM omnibox.publish(topic => 'steps', event_type => 'step', payload => to_json(NEW), key => NEW.key);
                RETURN NULL;
             END $$;
             CREATE TRIGGER tell AFTER INSERT ON walks FOR EACH ROW EXECUTE FUNCTION tell();
             INSERT INTO walks VALUES ('a', 1), ('a', 2)",
        )
        .await;
    let _service =
        Running::start(world.builder().relay().consume(world.settings(), world.handlers(|_| Ok(())), ()))
            .await;
    eventually!(world.count("effects").await == 2);
    assert_eq!(world.effects().await["a"], [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_function_returns_a_version_7_id_and_keeps_the_payloads_text() {
    let world = World::new().await;
    let publish = r#"SELECT omnibox.publish(topic => 'steps', event_type => 't', payload => '{"z": 1.0,  "a": "\u0000"}', version => 3)"#;
    let id: Uuid = sqlx::query_scalar(publish).fetch_one(&world.pool).await.unwrap();
    assert_eq!((id.get_version_num(), id.get_variant()), (7, uuid::Variant::RFC4122));
    assert!(
        id.get_timestamp().unwrap().to_unix().0.abs_diff(chrono::Utc::now().timestamp().unsigned_abs()) < 60
    );

    let _relay = world.relay().await;
    let (_, record) = world.broker.read("steps", |seen| !seen.is_empty()).remove(0);
    assert_eq!(record.value.as_deref(), Some(&br#"{"z": 1.0,  "a": "\u0000"}"#[..]));
    assert_eq!(
        (record.text("event_id"), record.text("schema_version")),
        (Some(&*id.to_string()), Some("3.0.0"))
    );
    assert_eq!(record.key, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn sql_and_rust_draw_the_same_limits() {
    let world = World::new().await;
    let (text, mut refusals) = (|length| "x".repeat(length), 0);
    let topics = ["", ".", "..", "...", "a b", "é", "a\n", "A-z_0.9", &text(249), &text(250)]
        .map(|topic| (topic.into(), text(1), 0, 0, 1));
    let types = ["", "é ü", "a\tb", "a\u{7f}", &text(255), &"é".repeat(128)]
        .map(|name| (text(1), name.into(), 0, 0, 1));
    let sizes = [(983_038, 4096, i32::MAX), (983_039, 0, 1), (0, 4097, 1), (0, 0, 0)];
    let sizes = sizes.map(|(payload, key, version)| (text(1), text(1), payload, key, version));
    for (topic, event_type, payload, key, version) in topics.into_iter().chain(types).chain(sizes) {
        let sql = sqlx::query("SELECT omnibox.publish($1, $2, to_json($3), $4, $5)");
        let sql = sql.bind(&topic).bind(&event_type).bind(text(payload)).bind(text(key)).bind(version);
        let from_sql = sql
            .execute(&world.pool)
            .await
            .err()
            .map(|error| error.as_database_error().unwrap().message().to_owned());

        let draft = Draft::json(topic, event_type, 1, &text(payload))
            .unwrap()
            .key(text(key))
            .version(version.unsigned_abs());
        let from_rust = Outbox::new().publish(&mut world.pool.begin().await.unwrap(), draft).await.err();
        match (from_sql, from_rust) {
            (None, None) => {}
            (Some(sql), Some(rust)) if rust.to_string().starts_with(&sql) => refusals += 1,
            differing => panic!("{differing:?}"),
        }
    }
    assert_eq!(refusals, 14);
    assert!(sqlx::query("SELECT omnibox.publish('t', 't', NULL)").execute(&world.pool).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_needs_no_right_to_change_tables() {
    let world = World::new().await;
    let pool = world.service_pool().await;
    assert_eq!(Admin::new(pool.clone()).migrate().await.unwrap(), 0);

    let mut tx = pool.begin().await.unwrap();
    Outbox::new().publish(&mut tx, &step("a", 1)).await.unwrap();
    tx.commit().await.unwrap();
    let flaky = world.handlers(|step| if step.attempt() == 1 { Err("flaky".into()) } else { Ok(()) });
    let service = Running::start(world.builder_on(pool).relay().consume(world.settings(), flaky, ())).await;
    eventually!(service.stats.handled() == 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_schema_that_would_hide_the_hosts_tables_is_refused() {
    let world = World::new().await;
    let role: String = sqlx::query_scalar("SELECT current_user::text").fetch_one(&world.pool).await.unwrap();
    let refused = Admin::in_schema(world.pool.clone(), &role).unwrap().migrate().await.unwrap_err();
    assert!(refused.to_string().contains("search_path"), "{refused}");
    assert_eq!(world.count("pg_namespace WHERE nspname = current_user").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn numbers_among_the_headers_are_refused_by_the_function_and_otherwise_keep_every_digit() {
    let (world, headers) = (World::new().await, r#"{"a": 31415926535897932384626, "b": 10.50}"#);
    let publish = sqlx::query("SELECT omnibox.publish('steps', 't', '1', headers => $1::json)").bind(headers);
    assert!(publish.execute(&world.pool).await.unwrap_err().to_string().contains("object of strings"));
    world.execute(format!("INSERT INTO omnibox.log (topic, event_type, payload, headers) VALUES ('steps', 't', '1', '{headers}')")).await;
    let _relay = world.relay().await;
    let (_, sent) = world.broker.read("steps", |seen| !seen.is_empty()).remove(0);
    assert_eq!([sent.text("a"), sent.text("b")], [Some("31415926535897932384626"), Some("10.50")]);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_setting_of_a_session_changes_a_captured_event() {
    let world = World::new().await;
    world
        .execute(
            "CREATE TABLE readings (id bytea, level float8, span interval, at timestamptz, days daterange)",
        )
        .await;
    let capture = omnibox::admin::Capture::new("readings", "steps")
        .columns(["id", "level", "span", "at", "days"])
        .key(["id"]);
    world.admin.capture(&capture).await.unwrap();
    let insert = "INSERT INTO readings VALUES ('\\x41ff', 0.1::float8 + 0.2, '26 hours', '2027-01-02 03:04Z', '[2027-01-02,2027-02-03)')";
    let odd = "SET LOCAL bytea_output = escape; SET LOCAL extra_float_digits = -3; SET LOCAL IntervalStyle = iso_8601;
               SET LOCAL timezone = 'Asia/Tokyo'; SET LOCAL DateStyle = German";
    world.execute(format!("{insert}; BEGIN; {odd}; {insert}; COMMIT")).await;
    assert_eq!(world.count("omnibox.log WHERE key = '\\x41ff'").await, 2);
    assert_eq!(world.number("count(DISTINCT payload::text) FROM omnibox.log").await, 1);
}
