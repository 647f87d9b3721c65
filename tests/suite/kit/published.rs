//! Asserting what was published.

use omnibox::Draft;
use serde_json::json;

use super::shop::{Shop, failure};
use crate::support::{Step, Stride, step};

#[tokio::test]
async fn what_is_committed_is_read_in_order_typed_or_not() {
    let mut shop = Shop::with([]).await;
    let mut undone = shop.kit.pool().begin().await.unwrap();
    shop.kit.outbox().publish(&mut undone, &step("a", 0)).await.unwrap();
    undone.rollback().await.unwrap();
    let drafts = [
        Draft::new(&step("a", 1)).unwrap().tenant_id("acme").header("till", "7"),
        Draft::json("audit", "seen", 1, &json!({"by": "me"})).unwrap(),
        Draft::tombstone("steps", "a"),
        Draft::new(&step("b", 2)).unwrap(),
    ];
    for draft in drafts.clone() {
        shop.publish(draft).await;
    }

    let steps = shop.kit.published::<Step>().await;
    assert_eq!(
        Vec::from_iter(steps.iter().map(|step| (step.key(), step.n))),
        [(Some("a"), 1), (Some("b"), 2)]
    );
    assert_eq!((steps[0].tenant_id(), steps[0].headers().get("till")), (Some("acme"), Some("7")));
    assert_eq!(shop.kit.published::<Stride>().await[1].number, 2);
    let records = shop.kit.records().await;
    assert_eq!(
        Vec::from_iter(records.iter().map(|record| record.topic())),
        ["steps", "audit", "steps", "steps"]
    );
    shop.kit.assert_published(drafts).await;
    shop.kit.assert_nothing_published().await;
}

#[tokio::test]
async fn any_difference_fails_and_shows_what_was_published() {
    let mut shop = Shop::with([]).await;
    let draft = |n| Draft::new(&step("a", n)).unwrap();
    for (expected, at) in [
        (vec![], 1),
        (vec![draft(1)], 2),
        (vec![draft(1), draft(2), draft(3)], 3),
        (vec![draft(2), draft(1)], 1),
        (vec![draft(1), draft(2).key("b")], 2),
        (vec![draft(1), draft(2).version(2)], 2),
        (vec![draft(1).header("till", "8"), draft(2)], 1),
    ] {
        shop.publish(draft(1).header("till", "7")).await;
        shop.publish(draft(2)).await;
        let text = failure(shop.kit.assert_published(expected)).await;
        assert!(text.contains(&format!("differs at event {at} ({}:", file!())), "{text}");
        let published = r#"
published:
  1. step v1 on steps, key "a": {"key":"a","n":1}
       till: "7"
  2. step v1 on steps, key "a": {"key":"a","n":2}"#;
        assert!(text.ends_with(published), "{text}");
    }
}
