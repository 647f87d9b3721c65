//! Delivering events, and what is said to have become of them.

use omnibox::{
    Draft, EventSchema, Group, HandlerError, Handlers, On, Outcome, Record,
    testing::{DeliveryStatus::*, Kit},
};

use super::{
    database,
    shop::{HOUR, Shop, failure, handlers, statuses},
};
use crate::support::{Step, step};

#[tokio::test]
async fn a_delivery_gives_the_outcome_the_status_and_the_error() {
    let mut shop = Shop::new().await;
    for (key, status, outcome, error, attempts) in [
        ("a", Handled, Some(Outcome::Done), None, 0),
        ("stale", Skipped, Some(Outcome::Stale), Some("overtaken"), 0),
        ("failing", Retrying, Some(Outcome::Failed), Some("no"), 1),
        ("failing", Behind, None, None, 0),
        ("panicking", Retrying, Some(Outcome::Failed), Some("the handler panicked: oops"), 1),
        ("hopeless", Dead, Some(Outcome::Permanent), Some("never"), 1),
        ("hopeless", Behind, None, None, 0),
    ] {
        let got = shop.kit.deliver(&step(key, 1)).await;
        assert_eq!(
            (got.status, got.outcome, got.error.as_deref(), got.attempts),
            (status, outcome, error, attempts)
        );
    }
    assert_eq!(shop.effects().await, [1]);
}

#[tokio::test]
async fn raw_records_meet_the_real_router() {
    let mut shop = Shop::with([(Group::new("shop"), handlers().ignore("steps", "noise"))]).await;
    let record = |event_type, version, json| Record::new("steps", json).with_event_type(event_type, version);
    let all = [
        record("step", 1, r#"{"key": "a", "n": 1}"#),
        record("step", 1, r#"{"key": "a", "n": 2}"#),
        record("step", 1, r#"{"key": "a"}"#),
        record("step", 9, "{}"),
        record("other", 1, "{}"),
        record("noise", 1, "{}"),
        Record::tombstone("steps"),
    ];
    let all = shop.kit.deliver_all(all).await;
    assert!(all[2].error.as_ref().unwrap().contains("missing field `n`"));
    assert_eq!(statuses(all), [Handled, Handled, Dead, AwaitingHandler, Unhandled, Ignored, Ignored]);
    assert_eq!(shop.kit.run_until_idle().await.len(), 0);
}

#[tokio::test]
async fn an_old_version_finds_its_topic_and_is_migrated() {
    #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, EventSchema)]
    #[event(event_type = "paid", version = 1)]
    struct Old {
        euros: i64,
    }
    #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, EventSchema)]
    #[event(topic = "payments", event_type = "paid", version = 2, migrates_from = Old)]
    struct New {
        cents: i64,
    }
    impl From<Old> for New {
        fn from(old: Old) -> Self {
            Self { cents: old.euros * 100 }
        }
    }
    let handlers = Handlers::new().handle(On::<New>::event("payments"), |paid, _| async move {
        Err(HandlerError::skip(format!("{} from {:?}", paid.cents, paid.version())))
    });
    let (pool, _database) = database().await;
    let mut kit = Kit::new(pool, handlers, ()).await;
    assert_eq!(kit.deliver(&Old { euros: 2 }).await.error.unwrap(), "200 from Some(1)");
}

#[tokio::test]
async fn a_batch_handler_gets_events_that_are_delivered_together() {
    let batches = Handlers::new().handle_batch(On::<Step>::event("steps"), |steps, tx, _| {
        Box::pin(async move {
            step("size", steps.len() as i64).apply(tx).await?;
            if steps.iter().any(|step| step.n < 0) { Err("no".into()) } else { Ok(()) }
        })
    });
    let mut shop = Shop::with([(Group::new("shop"), batches)]).await;
    assert_eq!(
        statuses(shop.kit.deliver_all(&[step("a", 1), step("b", 1), step("a", 2)]).await),
        [Handled; 3]
    );
    let split = shop.kit.deliver_all(&[step("a", -1), step("a", 3), step("b", 2)]).await;
    assert_eq!((statuses(split), shop.effects().await), (vec![Retrying, Behind, Handled], vec![3, 1]));
}

#[tokio::test]
async fn each_group_has_its_own_settings() {
    let groups = [Group::new("landing").land_first(), Group::new("picky").only_sources(["till"])];
    let mut shop = Shop::with(groups.map(|group| (group, handlers()))).await;
    let from = |source| Draft::new(&step("a", 1)).unwrap().source(source);
    let all = shop.kit.deliver_all([from("till"), from("web")]).await;
    let all: Vec<_> = all.iter().map(|each| (&*each.group, each.status)).collect();
    assert_eq!(all, [("landing", Handled), ("landing", Handled), ("picky", Handled), ("picky", Ignored)]);
    assert!(failure(shop.kit.deliver(from("till"))).await.contains("use `deliver_all`"));
}

#[tokio::test]
async fn running_until_idle_follows_what_handlers_publish() {
    let mut shop = Shop::new().await;
    shop.kit.deliver(&step("chain", 3)).await.assert_handled();
    shop.publish(Draft::json("elsewhere", "news", 1, &1).unwrap()).await;
    assert_eq!(shop.effects().await, [3]);
    assert_eq!(statuses(shop.kit.run_until_idle().await), [Handled; 3]);
    assert_eq!((shop.effects().await, shop.kit.run_until_idle().await.len()), (vec![3, 2, 1, 0], 0));
}

#[tokio::test]
async fn mistakes_fail_the_test_and_say_why() {
    let mut shop = Shop::new().await;
    assert!(failure(shop.kit.deliver(Record::new("stpes", "{}"))).await.contains(r#"topic "stpes""#));
    let failed = shop.kit.deliver(&step("failing", 1)).await;
    let text = failure(async { failed.assert_handled() }).await;
    assert!(text.contains("expected Handled") && text.contains("Retrying") && text.ends_with("error: no"));
    let twice = async { Shop::with([(Group::new("shop"), handlers().merge(handlers()))]).await.kit };
    assert!(failure(twice).await.contains("not set up right"));

    shop.publish(&step("endless", 0)).await;
    assert!(failure(shop.kit.run_until_idle()).await.contains("do not stop publishing"));
}

#[tokio::test]
async fn a_groups_hooks_say_what_a_record_is() {
    let group = Group::new("shop").read_with(|incoming| {
        incoming.set_id("always the same");
        incoming.set_event_type("step");
        Ok(())
    });
    let mut shop = Shop::with([(group, handlers())]).await;
    let foreign = Record::new("steps", r#"{"key": "flaky", "n": 1}"#);
    assert_eq!(statuses(shop.kit.deliver_all([foreign.clone(), foreign]).await), [Retrying, Duplicate]);
    assert_eq!(statuses(shop.kit.advance(HOUR).await), [Handled]);
}
