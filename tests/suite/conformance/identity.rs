//! Which records are copies of each other.

use std::sync::{Arc, Mutex};

use omnibox::{HandlerError, Headers, admin::MessageState::Dead};

use super::World;
use crate::support::{Broker, Raw, Step, eventually, keyed, step};

fn under(header: &str, id: impl AsRef<[u8]>, step: &Step) -> Raw {
    let mut raw = step.raw();
    raw.headers.retain(|(name, _)| name != "event_id");
    raw.header(header, id)
}

impl World {
    /// Sends each twice, and expects it to be applied once.
    async fn applies_once(&self, records: Vec<(Raw, Step)>) {
        let (records, steps): (Vec<_>, Vec<_>) = records.into_iter().unzip();
        let count = records.len() as u64;
        self.broker.produce("steps", [records.clone(), records].concat()).await;
        let service = self.consume(self.handlers(|_| Ok(()))).await;
        eventually!(service.stats.handled() + service.stats.duplicates() == 2 * count);
        assert_eq!(self.effects().await, keyed(steps));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_id_is_bytes_under_any_header() {
    let headers = (0..).zip(["event_id", "message_id", "ce_id", "id"]);
    let records = headers.flat_map(|(at, header)| {
        (1..=40).map(move |n: i64| {
            let id = [&[0; 7][at..], &[n as u8]].concat();
            (under(header, id, &step(header, n)), step(header, n))
        })
    });
    World::new().await.applies_once(records.collect()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn events_that_share_an_id_header_are_not_copies() {
    let steps = (0..6).map(|n| step(n % 2, n));
    World::new()
        .await
        .applies_once(steps.map(|step| (under("id", "customer-7", &step), step)).collect())
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn ids_that_are_counted_by_key_or_by_tenant_make_no_copies() {
    let numbered = |step: Step, tenant| (under("event_id", "1001", &step).header("tenant_id", tenant), step);
    let records =
        [numbered(step("a", 1), "north"), numbered(step("a", 2), "south"), numbered(step("b", 3), "north")];
    World::new().await.applies_once(records.into()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn cloud_events_that_carry_their_causes_id_are_not_copies() {
    let cause = uuid::Uuid::now_v7().to_string();
    let made = |step: Step| {
        (
            under("event_id", &cause, &step).header("ce_id", step.n.to_string()).header("ce_source", "shop"),
            step,
        )
    };
    World::new().await.applies_once((0..3).map(|n| made(step("a", n))).collect()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_id_that_says_there_is_none_makes_no_copies() {
    let world = World::new().await;
    let ids = (0..).zip(
        ["", " ", "null", "\"\"", "None", "undefined", "<nil>", "00000000-0000-0000-0000-000000000000"]
            .into_iter()
            .flat_map(|id| [id, id]),
    );
    world.broker.produce("steps", ids.map(|(n, id)| under("event_id", id, &step("a", n)))).await;
    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.count("effects").await == 16);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_marks_life_does_not_depend_on_its_records_timestamp() {
    let (world, now) = (World::on(Broker::new(), 1).await, chrono::Utc::now().timestamp_millis());
    let old = || (1..=50).map(|n| Raw { timestamp: Some(now - 30 * 86_400_000), ..step("a", n).raw() });
    world.broker.produce("steps", [step("a", 0).raw()].into_iter().chain(old())).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(service.stats.handled() == 51);
    for days in [0, 400] {
        world.age_marks(days).await;
        assert_eq!(world.admin.prune_marks(&world.group, world.broker.kafka()).await.unwrap(), 0);
    }
    world.broker.produce("steps", old()).await;
    eventually!(service.stats.duplicates() == 50);
    assert_eq!(world.count("effects").await, 51);
}

/// Format 1 marked an `id` header as it did an `event_id`.
#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_was_stored_under_another_mark_keeps_it_and_its_token() {
    let (world, tokens) = (World::new().await, Arc::<Mutex<Vec<_>>>::default());
    let seen = tokens.clone();
    let handlers = world.handlers(move |step| {
        let mut seen = seen.lock().unwrap();
        seen.push(step.idempotency_token().to_owned());
        if seen.len() == 1 { Err(HandlerError::permanent("no")) } else { Ok(()) }
    });
    world.broker.produce("steps", [under("event_id", "7", &step("a", 1))]).await;
    let _service = world.consume(handlers).await;
    eventually!(world.states().await == [Dead]);
    let packed = ["id", "7", "event_type", "step"]
        .map(|part| [&(part.len() as u32).to_be_bytes(), part.as_bytes()].concat());
    let update =
        format!("UPDATE {}messages SET headers = $1", <super::Db as crate::support::TestDriver>::PREFIX);
    sqlx::query(sqlx::AssertSqlSafe(update)).bind(packed.concat()).execute(&world.pool).await.unwrap();
    let stored = world.stored().await.remove(0);
    assert_eq!(
        *stored.record().headers(),
        Headers::from_iter([("id", Some("7")), ("event_type", Some("step"))])
    );

    world.retry(stored.number).await;
    eventually!(world.count("effects").await == 1);
    let tokens = tokens.lock().unwrap().clone();
    assert_eq!((tokens[0].to_string(), world.count("omnibox.marks").await), (tokens[1].to_string(), 1));
}
