//! The SQL function's options are those of a draft.

use std::time::Duration;

use chrono::{DateTime, TimeZone as _, Utc};
use omnibox::{Draft, Outbox};
use sqlx::AssertSqlSafe;
use uuid::Uuid;

use super::World;
use crate::support::step;

fn draft() -> Draft {
    Draft::json("t", "t", 1, &1).unwrap()
}

async fn through_sql(world: &World, draft: Draft) -> (Uuid, bool) {
    let arguments = draft.into_sql().unwrap();
    let query = sqlx::query_as(AssertSqlSafe(arguments.statement("omnibox")));
    arguments.values().fold(query, |query, value| query.bind(value)).fetch_one(&world.pool).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drafts_arguments_store_what_rust_stores() {
    let world = World::new().await;
    let time: DateTime<Utc> = "2001-02-03T04:05:06.789012Z".parse().unwrap();
    let full =
        Draft::new(&step("a'", 1)).unwrap().version(4).header("h", "\"é\n").source("s").aggregate("a", 1);
    let full = full.tenant_id("t").correlation_id("r").causation_id("c").traceparent("p");
    for (table, draft) in [
        ("log", draft()),
        ("log", full.clone()),
        ("log", Draft::tombstone("t", "k")),
        ("delayed", full.deliver_at(time)),
    ] {
        let draft = draft.id(Uuid::now_v7()).occurred_at(time);
        let published = Outbox::new().publish_standalone(&world.pool, draft.clone()).await.unwrap();
        assert_eq!(through_sql(&world, draft).await, (published.id, false));
        let rows = format!("FROM omnibox.{table} AS it WHERE event_id = '{}'", published.id);
        assert_eq!(world.number(&format!("count(*) {rows}")).await, 2);
        let forms = format!("count(DISTINCT to_jsonb(it) - 'position' - 'id' - 'created_at') {rows}");
        assert_eq!(world.number(&forms).await, 1);
    }

    let keyed =
        || draft().idempotency_key("k").delay(Duration::from_millis(1500) + Duration::from_hours(875_000));
    let (id, repeated) = through_sql(&world, keyed()).await;
    let repeat = Outbox::new().publish_standalone(&world.pool, keyed()).await.unwrap();
    assert_eq!((repeated, repeat.id, repeat.repeated), (false, id, true));
    assert_eq!(through_sql(&world, keyed()).await, (id, true));
    assert_eq!(
        world.count("omnibox.delayed WHERE due_at - occurred_at = '875000 hours 1.5 seconds'").await,
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn options_have_the_same_limits_in_the_same_words() {
    let world = World::new().await;
    let text = |length| "x".repeat(length);
    let year = |year| Utc.with_ymd_and_hms(year, 1, 1, 0, 0, 0).unwrap();
    let days = |days: u64| draft().delay(Duration::from_hours(24 * days));
    let many = |count| (0..count).fold(draft(), |draft, n| draft.header(format!("{n}"), ""));
    let many_sql =
        |count| format!("headers => (SELECT json_object_agg(n, '') FROM generate_series(1, {count}) AS n)");
    let sized = |length| format!("headers => json_build_object('h', repeat('x', {length}))");
    let mut cases = vec![
        (true, many(100), many_sql(100)),
        (false, many(101), many_sql(101)),
        (true, draft().header("h", text(8191)), sized(8191)),
        (false, draft().header("h", text(8192)), sized(8192)),
    ];
    for name in ["", "event_id", "message_id", "occurred_at", "source", "tenant_id", "aggregate_type"] {
        cases.push((false, draft().header(name, "x"), format!("headers => '{{\"{name}\": \"x\"}}'")));
    }
    let others = [
        (true, draft().tenant_id(text(255)), "tenant_id => repeat('x', 255)"),
        (false, draft().tenant_id(text(256)), "tenant_id => repeat('x', 256)"),
        (false, draft().source(""), "source => ''"),
        (false, draft().traceparent("a\n"), "traceparent => E'a\\n'"),
        (true, draft().idempotency_key(text(2048)), "idempotency_key => repeat('x', 2048)"),
        (false, draft().idempotency_key(text(2049)), "idempotency_key => repeat('x', 2049)"),
        (false, draft().idempotency_key(""), "idempotency_key => ''"),
        (true, draft().occurred_at(year(1)), "occurred_at => '0001-01-01Z'"),
        (false, draft().occurred_at(year(0)), "occurred_at => '-infinity'"),
        (false, draft().deliver_at(year(10_000)), "deliver_at => '10000-01-01Z'"),
        (true, days(36_500), "delay => '36500 days'"),
        (false, days(36_501), "delay => '36501 days'"),
    ];
    cases.extend(others.map(|(valid, draft, sql)| (valid, draft, sql.into())));
    for (valid, draft, argument) in cases {
        let from_sql = refusal(&world, &format!("'t', 't', '1', {argument}")).await;
        let from_rust = Outbox::new().publish_standalone(&world.pool, draft).await.err();
        match (from_sql, from_rust) {
            (None, None) if valid => {}
            (Some(sql), Some(rust)) if !valid && rust.to_string().starts_with(&sql) => {}
            differing => panic!("{argument}: {differing:?}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_draft_cannot_say_is_refused() {
    let world = World::new().await;
    for (arguments, complaint) in [
        ("'t', tombstone => true", "a tombstone has a key"),
        ("'t', 't', '1', 'k', tombstone => true", "and no payload"),
        ("'t', payload => '1'", "an event type has"),
        ("'t', 't', '1', headers => '[]'", "a JSON object of strings"),
        ("'t', 't', '1', headers => '{\"n\": 1}'", "a JSON object of strings"),
        ("'t', 't', '1', delay => '-1 s'", "a delay is from 0"),
        ("'t', 't', '1', delay => '1 s', deliver_at => now()", "not both"),
    ] {
        assert!(refusal(&world, arguments).await.unwrap().contains(complaint), "{arguments}");
    }
    assert_eq!(refusal(&world, "'t', key => 'k', tombstone => true").await, None);
    assert_eq!(world.count("omnibox.log WHERE payload IS NULL AND event_type = 'tombstone'").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn was_repeat_speaks_of_the_transactions_last_publish() {
    let world = World::new().await;
    let mut connection = world.pool.acquire().await.unwrap();
    let each = "SELECT omnibox.was_repeat() FROM unnest(ARRAY['a', 'a', NULL, 'b', 'a']) AS key,
                omnibox.publish('t', 't', '1', idempotency_key => key)";
    let repeats: Vec<bool> = sqlx::query_scalar(each).fetch_all(&mut *connection).await.unwrap();
    assert_eq!(repeats, [false, true, false, false, true]);
    let refused = sqlx::query("SELECT omnibox.was_repeat()").execute(&mut *connection).await.unwrap_err();
    assert!(refused.to_string().contains("has not called"), "{refused}");
}

async fn refusal(world: &World, arguments: &str) -> Option<String> {
    let sql = sqlx::query(AssertSqlSafe(format!("SELECT omnibox.publish({arguments})")));
    let error = sql.execute(&world.pool).await.err()?.into_database_error().unwrap();
    assert_eq!(error.code().unwrap(), "22023", "{error}");
    Some(error.message().into())
}
