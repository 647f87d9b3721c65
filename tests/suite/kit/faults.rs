//! Duplicates, crashes and outages.

use std::sync::{Arc, Mutex};

use omnibox::{
    Group, HandlerPolicy, HandlerResult, Handlers, On, Outcome, Record, async_trait,
    pipeline::{CircuitBreaker, DeadLetter},
    testing::DeliveryStatus::*,
};

use super::shop::{HOUR, Shop, handlers, statuses};
use crate::support::{Step, step};

#[tokio::test]
async fn a_duplicate_calls_no_handler_whatever_became_of_the_first() {
    let mut shop = Shop::new().await;
    let without_id = Record::new("steps", r#"{"key": "a", "n": 3}"#).with_event_type("step", 1);
    let firsts = [
        shop.kit.deliver(&step("a", 1)).await,
        shop.kit.deliver(&step("failing", 2)).await,
        shop.kit.deliver(without_id).await,
    ];
    for first in &firsts {
        shop.kit.redeliver(first).await.assert(Duplicate);
    }
    shop.kit.deliver(firsts[0].record().clone()).await.assert(Duplicate);
    assert_eq!((shop.calls().len(), shop.effects().await), (3, vec![1, 3]));
}

#[tokio::test]
async fn a_crash_keeps_nothing_and_spends_nothing() {
    for group in [Group::new("shop"), Group::new("shop").land_first()] {
        let mut shop = Shop::with([(group, handlers())]).await;
        shop.kit.crash_before_commit();
        shop.kit.deliver(&step("chain", 1)).await.assert(Crashed);
        assert_eq!((shop.calls(), shop.effects().await), (vec![(1, 1)], vec![]));
        shop.kit.assert_nothing_published().await;

        shop.kit.crash_before_commit();
        assert_eq!(statuses(shop.kit.run_until_idle().await), [Crashed, Handled, Handled]);
        assert_eq!((shop.calls(), shop.effects().await), (vec![(1, 1), (1, 1), (1, 1), (0, 1)], vec![1, 0]));
        shop.kit.assert_published([&step("chain", 0)]).await;
    }
}

#[tokio::test]
async fn a_crashed_message_keeps_its_place_in_its_key() {
    let mut shop = Shop::new().await;
    shop.kit.crash_before_commit();
    assert_eq!(statuses(shop.kit.deliver_all(&[step("a", 1), step("a", 2)]).await), [Crashed, Crashed]);
    shop.kit.deliver(&step("a", 3)).await.assert_handled();
    assert_eq!(shop.effects().await, [1, 2, 3]);
}

#[tokio::test]
async fn a_crash_is_the_end_of_what_runs_at_most_once() {
    let once = On::<Step>::event("steps").policy(HandlerPolicy::new().at_most_once());
    let mut shop =
        Shop::with([(Group::new("shop"), Handlers::new().handle(once, async |_, _| Ok(())))]).await;
    shop.kit.crash_before_commit();
    shop.kit.deliver(&step("a", 1)).await.assert(Crashed);
    assert_eq!(shop.kit.advance(HOUR).await.len(), 0);
    shop.kit.deliver(&step("a", 2)).await.assert(Behind);
}

#[tokio::test]
async fn an_outage_on_many_keys_spends_nothing_and_is_made_up_in_order() {
    let (mut shop, steps) = (Shop::new().await, Vec::from_iter((0..20).map(|n| step(n, n))));
    shop.kit.begin_outage();
    for round in [shop.kit.deliver_all(&steps).await, shop.kit.advance(HOUR).await] {
        let round: Vec<_> = round.iter().map(|each| (each.status, each.outcome, each.attempts)).collect();
        assert_eq!(round, [(Retrying, Some(Outcome::Transient), 0); 20]);
    }
    shop.kit.end_outage();
    assert_eq!(statuses(shop.kit.advance(HOUR).await), [Handled; 20]);
    assert_eq!(shop.calls(), Vec::from_iter((0..20).map(|n| (n, 1))));
}

#[tokio::test]
async fn steps_see_an_outage_and_hear_of_the_dead() {
    struct Mourner(Arc<Mutex<Vec<String>>>);

    #[async_trait]
    impl omnibox::pipeline::Step for Mourner {
        async fn dead(&self, letter: &DeadLetter<'_>) -> HandlerResult {
            self.0.lock().unwrap().push(letter.reason.into());
            Ok(())
        }
    }

    let heard = Arc::<Mutex<_>>::default();
    let group = Group::new("shop").step(Mourner(heard.clone())).step(CircuitBreaker::new(1, HOUR));
    let mut shop = Shop::with([(group, handlers())]).await;
    shop.kit.deliver(&step("hopeless", 1)).await.assert(Dead);
    assert_eq!(*heard.lock().unwrap(), ["never"]);

    shop.kit.begin_outage();
    shop.kit.deliver(&step("a", 1)).await.assert(Retrying);
    assert_eq!(shop.kit.deliver(&step("b", 1)).await.error.unwrap(), "the circuit breaker is open");
}
