//! Guarantee 4: a failure holds back its own key only.

use std::time::Duration;

use omnibox::{Handlers, On, ResultExt as _, admin::MessageState::*};

use super::World;
use crate::support::{Broker, Fault, Gate, Running, Step, eventually, keyed, step};

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_message_holds_its_key_until_it_is_retried() {
    let (world, fault) = (World::on(Broker::new(), 1).await, Fault::default());
    let broken = fault.clone();
    let handlers =
        world.handlers(move |event| if **event == step("a", 2) { Ok(broken.check()?) } else { Ok(()) });
    world.produce((1..=3).flat_map(|n| [step("a", n), step("b", n)])).await;
    let service = world.consume(handlers).await;
    eventually!(world.states().await == [Dead, Waiting]);
    world.produce([step("a", 4), step("b", 4)]).await;
    eventually!(world.states().await == [Dead, Waiting, Waiting] && service.stats.handled() == 5);
    assert_eq!(world.effects().await, keyed((1..=4).map(|n| step("b", n)).chain([step("a", 1)])));

    let dead = world.stored().await.remove(0);
    assert_eq!((dead.attempts, dead.error.as_deref(), service.stats.failures()), (3, Some("broken"), 3));
    fault.mend();
    assert!(world.retry(dead.number).await);
    eventually!(world.count("effects").await == 8);
    assert_eq!(world.effects().await["a"], [1, 2, 3, 4]);
    assert!(!world.retry(dead.number).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_permanent_failure_is_dead_at_once_and_discarding_it_frees_the_key() {
    let world = World::new().await;
    world.produce([step("a", 1), step("a", 2)]).await;
    let service = world
        .consume(world.handlers(|step| if step.n == 1 { Err("never").permanent() } else { Ok(()) }))
        .await;
    eventually!(world.states().await == [Dead, Waiting]);
    assert!(world.discard(world.stored().await[0].number).await);
    world.produce([step("a", 1), step("a", 3)]).await;
    eventually!(world.count("effects").await == 2);
    assert_eq!((world.effects().await["a"].clone(), service.stats.failures()), (vec![2, 3], 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_without_a_transaction_holds_its_key_too() {
    let (world, fault) = (World::new().await, Fault::default());
    let (broken, (sender, mut handled)) = (fault.clone(), tokio::sync::mpsc::unbounded_channel());
    let handlers = Handlers::new().handle(On::<Step>::event("steps"), move |step, _| {
        let result = if step.n == 1 { broken.check() } else { Ok(()) }.map(|()| sender.send(step.n).unwrap());
        async move { result.permanent() }
    });
    let _service = world.consume(handlers).await;
    world.produce([step("a", 1)]).await;
    eventually!(world.states().await == [Dead]);
    world.produce([step("a", 2)]).await;
    eventually!(world.states().await == [Dead, Waiting]);
    fault.mend();
    world.retry(world.stored().await[0].number).await;
    assert_eq!([handled.recv().await, handled.recv().await], [Some(1), Some(2)]);
    eventually!(world.stored().await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn panics_hangs_and_wild_errors_spend_attempts_and_stop_nothing() {
    let world = World::new().await;
    world.produce(["panic", "hang", "wild", "fine"].map(|key| step(key, 1))).await;
    let handlers = Handlers::new().handle_in_transaction(On::<Step>::event("steps"), |step, tx, _| {
        Box::pin(async move {
            step.apply(tx).await?;
            match &*step.key {
                "panic" => std::panic::resume_unwind(Box::new("oh no")),
                "hang" => std::future::pending().await,
                "wild" => Err(format!("a\0b{}", "x".repeat(1 << 20)).into()),
                _ => Ok(()),
            }
        })
    });
    let group = world.settings().timeout(Duration::from_secs(1));
    let _service = Running::start(world.builder().consume(group, handlers, ())).await;
    eventually!(world.states().await == [Dead; 3] && world.count("effects").await > 0);
    assert_eq!(world.effects().await, keyed([step("fine", 1)]));
    for dead in world.stored().await {
        let start = match dead.record().key().unwrap() {
            b"panic" => "the handler panicked: oh no",
            b"hang" => "the handler timed out after 1s",
            _ => "a\u{fffd}bxxx",
        };
        let error = dead.error.unwrap();
        assert!(dead.attempts == 3 && error.starts_with(start) && error.len() < 5000, "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn any_replica_drains_what_another_left_waiting() {
    let world = World::new().await;
    world.produce((0..30).map(|n| step(n % 3, n))).await;
    let failing = world.consume(world.handlers(|_| Err("out").transient())).await;
    eventually!(world.stored().await.len() == 30);
    failing.stop().await;

    let healthy = world.handlers(|_| Ok(()));
    let _replicas = [world.consume(healthy.clone()).await, world.consume(healthy).await];
    eventually!(world.stored().await.is_empty());
    assert_eq!(world.effects().await, keyed((0..30).map(|n| step(n % 3, n))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_is_discarded_while_it_is_claimed_does_not_run() {
    let (world, gate) = (World::new().await, crate::support::Gate::default());
    world.produce([step("a", 1)]).await;
    let failing = world.consume(world.handlers(|_| Err("no").permanent())).await;
    eventually!(world.states().await == [Dead]);
    failing.stop().await;

    // The one worker is busy, so the claimed message waits its turn in memory.
    world.produce([step("b", 1)]).await;
    let service =
        Running::start(world.builder().consume(world.settings().concurrency(1), gate.plain(|| Ok(())), ()))
            .await;
    eventually!(gate.reached() == 1);
    let id = world.stored().await[0].number;
    world.retry(id).await;
    eventually!(world.count("omnibox.holds WHERE claim IS NOT NULL").await == 1);
    world.discard(id).await;
    gate.open();
    eventually!(world.held_keys().await == 0);
    service.stop().await;
    assert_eq!(gate.reached(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_during_the_last_attempt_still_gives_a_full_budget() {
    let (world, gate) = (World::new().await, Gate::default());
    let passed = gate.clone();
    let handlers = Handlers::new().handle(On::<Step>::event("steps"), move |step, _| {
        let gate = passed.clone();
        async move {
            if step.attempt() == 3 {
                gate.pass().await;
            }
            Err("broken".into())
        }
    });
    let service = world.consume(handlers).await;
    world.produce([step("a", 1)]).await;
    eventually!(gate.reached() == 1);
    assert!(world.retry(world.stored().await[0].number).await);
    gate.open();
    eventually!(world.states().await == [Dead]);
    assert_eq!((gate.reached(), service.stats.failures()), (2, 6));
}
