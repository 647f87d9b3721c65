//! Moving the clock.

use std::time::Duration;

use omnibox::{Draft, Group, Outcome, Retry, testing::DeliveryStatus::*};

use super::shop::{HOUR, Shop, handlers, statuses};
use crate::support::step;

const TICK: Duration = Duration::from_millis(1);

#[tokio::test]
async fn a_retry_falls_due_and_frees_its_key() {
    let mut shop = Shop::new().await;
    assert_eq!(
        statuses(shop.kit.deliver_all(&[step("flaky", 1), step("flaky", 2)]).await),
        [Retrying, Behind]
    );
    assert_eq!(statuses(shop.kit.advance(Duration::from_secs(1)).await), [Handled, Handled]);
    assert_eq!((shop.calls(), shop.effects().await), (vec![(1, 1), (1, 2), (2, 1)], vec![1, 2]));
}

#[tokio::test]
async fn only_the_kits_clock_brings_a_retry_and_each_jump_brings_one() {
    let group = Group::new("shop").retry(Retry::attempts(3).delays(TICK, TICK));
    let mut shop = Shop::with([(group, handlers())]).await;
    shop.kit.deliver(&step("failing", 1)).await.assert(Retrying);
    for _ in 0..20 {
        assert_eq!(shop.kit.run_until_idle().await.len(), 0);
    }
    assert_eq!(statuses(shop.kit.advance(HOUR).await), [Retrying]);
    assert_eq!(shop.kit.advance(HOUR).await[0].assert(Dead).attempts, 3);
    assert_eq!(shop.kit.advance(Duration::MAX).await.len(), 0);
}

#[tokio::test]
async fn retry_after_is_kept_exactly() {
    let mut shop = Shop::new().await;
    assert_eq!(shop.kit.deliver(&step("later", 1)).await.outcome, Some(Outcome::RetryAfter(HOUR)));
    assert_eq!(shop.kit.advance(HOUR - TICK).await.len(), 0);
    assert_eq!(statuses(shop.kit.advance(TICK).await), [Handled]);
    assert_eq!(shop.calls(), [(1, 1), (1, 1)]);
}

#[tokio::test]
async fn delayed_events_are_published_as_they_fall_due() {
    let mut shop = Shop::new().await;
    for hours in [3, 2] {
        shop.publish(Draft::new(&step("a", (10 * hours).into())).unwrap().delay(hours * HOUR)).await;
    }
    shop.kit.deliver(&step("remind", 1)).await.assert_handled();
    assert_eq!(shop.kit.advance(HOUR / 2).await.len(), 0);
    shop.kit.assert_nothing_published().await;
    assert_eq!(statuses(shop.kit.advance(HOUR / 2).await), [Handled]);
    shop.kit.assert_published([&step("remind", 2)]).await;
    shop.kit.advance(Duration::MAX).await;
    assert_eq!(shop.effects().await, [1, 2, 20, 30]);
}
