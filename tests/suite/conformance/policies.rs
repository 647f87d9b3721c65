//! Outcomes, a handler's own policy, and what a group does before it routes.

use std::time::Duration;

use omnibox::{Group, HandlerError, HandlerPolicy, Handlers, On, ResultExt as _, admin::MessageState::*};

use super::{Db, World};
use crate::support::{Fault, Gate, Running, Step, eventually, keyed, quick_retry, step};

/// Applies each step under another key, or fails it if its number is negative.
fn applying(handlers: Handlers<(), Db>, on: On<Step>, prefix: &'static str) -> Handlers<(), Db> {
    handlers.handle_in_transaction(on, move |event, tx, _| {
        Box::pin(async move {
            step(format!("{prefix}{}", event.key), event.n).apply(tx).await?;
            match event.n {
                -1 => Err("no".into()),
                -2 => std::future::pending().await,
                _ => Ok(()),
            }
        })
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn skipped_and_stale_messages_are_undone_marked_and_counted() {
    let world = World::new().await;
    world.produce([1, 2, 3, 1, 2].map(|n| step("a", n))).await;
    let handlers = world.handlers(|step| match step.n {
        1 => Err(HandlerError::skip("not ours")),
        2 => Err(HandlerError::stale("overtaken")),
        _ => Ok(()),
    });
    let service = world.consume(handlers).await;
    eventually!(service.stats.duplicates() == 2);
    assert_eq!((service.stats.skipped(), service.stats.stale(), service.stats.failures()), (1, 1, 0));
    assert_eq!((world.effects().await, world.stored().await.len()), (keyed([step("a", 3)]), 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_is_put_off_holds_its_key_until_then_and_spends_nothing() {
    let (world, early) = (World::new().await, Fault::default());
    let too_early = early.clone();
    let handlers = world.handlers(move |_| {
        too_early.check().map_err(|why| HandlerError::retry_after(Duration::from_hours(1), why))
    });
    world.produce([step("a", 1), step("a", 2)]).await;
    let service = world.consume(handlers).await;
    eventually!(world.states().await == [Waiting, Waiting]);
    let soon = (chrono::Utc::now() + Duration::from_mins(59)).to_rfc3339();
    assert_eq!(world.count(&format!("omnibox.holds WHERE due_at > '{soon}'")).await, 1);
    assert_eq!((world.stored().await[0].attempts, service.stats.failures()), (0, 1));

    early.mend();
    world.retry(world.stored().await[0].number).await;
    eventually!(service.stats.handled() == 2);
    assert_eq!(world.effects().await["a"], [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_has_its_own_retries_and_timeout_and_may_release_its_key() {
    let world = World::new().await;
    let policy = HandlerPolicy::new().retry(quick_retry(2)).timeout(Duration::from_millis(500)).release_key();
    world.produce([step("a", -1), step("a", 1), step("b", -2), step("b", 1)]).await;
    let handlers = applying(Handlers::new(), On::event("steps").policy(policy), "");
    let service = Running::start(world.builder().consume(Group::new(&world.group), handlers, ())).await;
    eventually!(service.stats.handled() == 2 && world.states().await == [Dead, Dead]);
    assert_eq!(world.effects().await, keyed([step("a", 1), step("b", 1)]));
    assert!(world.stored().await.iter().all(|dead| dead.attempts == 2));
    assert_eq!(world.held_keys().await, 0);
    service.stop().await;

    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    for dead in world.stored().await {
        world.retry(dead.number).await;
    }
    eventually!(world.count("effects").await == 4);
    assert_eq!(world.effects().await["a"], [1, -1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn at_most_once_survives_neither_a_failure_nor_a_crash() {
    let (world, gate) = (World::new().await, Gate::default());
    let (calls, mut called) = tokio::sync::mpsc::unbounded_channel();
    let (waiting, once) = (gate.clone(), HandlerPolicy::new().at_most_once().release_key());
    let handlers = Handlers::new().handle(On::<Step>::event("steps").policy(once), move |step, _| {
        calls.send(step.n).unwrap();
        let gate = waiting.clone();
        async move {
            match step.n {
                1 => return Err("out").transient(),
                3 => gate.pass().await,
                _ => {}
            }
            Ok(())
        }
    });
    world.produce([1, 2, 2, 3, 4].map(|n| step("a", n))).await;
    let crashing = world.consume(handlers.clone()).await;
    eventually!(gate.reached() == 1);
    drop(crashing);

    let service = world.consume(handlers).await;
    eventually!(service.stats.handled() == 1 && world.states().await == [Dead, Dead]);
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| called.try_recv().ok())), [1, 2, 3, 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn landing_first_commits_offsets_that_no_handler_has_reached() {
    let (world, gate) = (World::new().await, Gate::default());
    let steps = || (0..300).map(|n| step(n % 3, n));
    world.produce(steps()).await;
    let service =
        Running::start(world.builder().consume(world.settings().land_first(), gate.plain(|| Ok(())), ()))
            .await;
    eventually!(world.broker.committed("steps", &world.group) == 300);
    assert_eq!((world.all_stored().await, service.stats.handled()), (300, 0));
    drop(service);

    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.count("effects").await == 300);
    assert_eq!(world.effects().await, keyed(steps()));
}

#[tokio::test(flavor = "multi_thread")]
async fn events_are_filtered_and_routed_on_their_source() {
    let world = World::new().await;
    let from = |source: &str| step(source, 1).raw().header("source", source);
    world.broker.produce("steps", [from("shop"), from("app"), from("spam"), step("none", 1).raw()]).await;
    let handlers = applying(world.handlers(|_| Ok(())), On::event("steps").source("shop"), "own ");
    let group = world.settings().only_sources(["shop", "app"]);
    let service = Running::start(world.builder().consume(group, handlers, ())).await;
    eventually!((service.stats.handled(), service.stats.skipped()) == (2, 2));
    assert_eq!(world.effects().await, keyed([step("own shop", 1), step("app", 1)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_only_another_binary_handles_waits_for_it() {
    let world = World::new().await;
    let only = |source| applying(Handlers::new(), On::event("steps").source(source), "");
    drop(world.builder().consume(world.settings(), only("app"), ()).build().await.unwrap());
    let from = |source: &str| step(source, 1).raw().header("source", source);
    world.broker.produce("steps", [from("shop"), from("app"), from("nobody")]).await;
    let old = world.consume(only("shop")).await;
    eventually!(old.stats.handled() == 1 && world.stored().await.len() == 2);
    old.stop().await;

    let _new = world.consume(only("app")).await;
    eventually!(world.states().await == [Unhandled]);
    assert_eq!(world.effects().await, keyed([step("shop", 1), step("app", 1)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_only_lands_leaves_the_running_to_another() {
    let world = World::new().await;
    world.produce((0..30).map(|n| step(n % 3, n))).await;
    let lander =
        Running::start(world.builder().consume(world.settings().land_only(), world.handlers(|_| Ok(())), ()))
            .await;
    eventually!(world.broker.committed("steps", &world.group) == 30);
    assert_eq!((world.all_stored().await, lander.stats.handled()), (30, 0));
    lander.stop().await;

    let runner = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(runner.stats.handled() == 30);
    assert_eq!(world.effects().await, keyed((0..30).map(|n| step(n % 3, n))));
}

#[tokio::test(flavor = "multi_thread")]
async fn at_most_once_spends_nothing_while_a_step_keeps_the_handler_from_being_called() {
    let world = World::new().await;
    world.produce([step("a", -1)]).await;
    let handlers =
        applying(Handlers::new(), On::event("steps").policy(HandlerPolicy::new().at_most_once()), "");
    let group = world.settings().step(omnibox::pipeline::CircuitBreaker::new(1, Duration::from_hours(1)));
    let service = Running::start(world.builder().consume(group, handlers.clone(), ())).await;
    eventually!(service.stats.failures() == 1 && world.states().await == [Dead]);
    world.produce([step("b", 1)]).await;
    eventually!(service.stats.failures() > 5);
    service.stop().await;

    let _service = world.consume(handlers).await;
    eventually!(world.count("effects").await == 1 && world.states().await == [Dead]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_goes_on_when_a_call_succeeds_after_another_replica_took_it_for_dead() {
    let (world, gate) = (World::new().await, crate::support::Gate::default());
    let held = gate.clone();
    let once = On::<Step>::event("steps").policy(HandlerPolicy::new().at_most_once());
    let handlers = Handlers::new().handle(once, move |step, _| {
        let held = held.clone();
        async move {
            if step.n == 2 {
                held.pass().await;
            }
            Ok(())
        }
    });
    world.produce((1..=3).map(|n| step("a", n))).await;
    let service = world.consume(handlers).await;
    eventually!(gate.reached() == 1);
    // Two renewals outlast the claim's turn, so the next message is not run under it.
    for _ in 0..2 {
        world.execute("UPDATE omnibox.holds SET due_at = '2999-01-01T00:00:00.000+00:00'").await;
        eventually!(world.count("omnibox.holds WHERE due_at < '2999-01-01T00:00:00.000+00:00'").await == 1);
    }
    world.execute("UPDATE omnibox.holds SET claim = NULL, due_at = NULL").await;
    gate.open();
    eventually!(service.stats.handled() == 3);
}
