//! Guarantee 3: effects once.

use std::sync::{Arc, Mutex};

use omnibox::{
    Draft, Event, Group, HandlerResult, Handlers, On, Outbox, ResultExt as _, State, admin::MessageState,
    event_handler,
};
use sqlx::Transaction;
use uuid::Uuid;

use super::{Db, World};
use crate::support::{Broker, Gate, Raw, Running, Step, TestDriver, eventually, keyed, step};

omnibox::handlers!(state = Arc<Mutex<Vec<Event<Step>>>>, database = Db);

/// Publishes, then fails its first attempt.
#[event_handler(topic = "steps", event_type = "step", version = 1)]
async fn echo(
    step: Event<Step>,
    tx: &mut Transaction<'_, Db>,
    State(calls): State<Arc<Mutex<Vec<Event<Step>>>>>,
    outbox: Outbox,
) -> HandlerResult {
    step.apply(tx).await?;
    outbox.publish(tx, Draft::json("echoes", "echo", 1, &step.attempt())?).await?;
    let attempt = step.attempt();
    calls.lock().unwrap().push(step);
    if attempt == 1 { Err("not yet".into()) } else { Ok(()) }
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_and_events_of_a_failed_attempt_are_undone() {
    let (world, calls) = (World::new().await, Arc::<Mutex<Vec<_>>>::default());
    let id = Uuid::now_v7();
    world.publish([Draft::new(&step("a", 1)).unwrap().id(id).header("tenant", "acme")]).await;
    world.broker.create_topic("echoes", 1).await;
    let service =
        Running::start(world.builder().relay().consume(world.settings(), handlers(), calls.clone())).await;

    let echoes = world.broker.read("echoes", |seen| !seen.is_empty());
    assert_eq!(echoes[0].1.value.as_deref(), Some(&b"2"[..]));
    service.stop().await;
    assert_eq!((world.count("effects").await, world.logged().await), (1, 2));

    let calls = calls.lock().unwrap();
    let [first, second] = &calls[..] else { panic!("{} calls", calls.len()) };
    for (call, attempt) in [(first, 1), (second, 2)] {
        assert_eq!((call.id(), call.key(), call.attempt()), (&*id.to_string(), Some("a"), attempt));
        assert_eq!((call.topic(), call.headers().get("tenant")), ("steps", Some("acme")));
    }
    assert_eq!(first.occurred_at(), second.occurred_at());
    assert_eq!(first.idempotency_token(), second.idempotency_token());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_comes_again_is_applied_once() {
    let world = World::new().await;
    world.produce([step("a", 1), step("a", 1), step("a", 2), step("a", 1)]).await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!((service.stats.handled(), service.stats.duplicates()) == (2, 2));
    assert_eq!(world.effects().await["a"], [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn once_means_per_group_and_topic() {
    let (world, tokens) = (World::new().await, Arc::<Mutex<Vec<Uuid>>>::default());
    world.broker.create_topic("others", 1).await;
    for topic in ["steps", "others", "steps"] {
        world.broker.produce(topic, [step("a", 1).raw()]).await;
    }
    let handlers = ["steps", "others"].into_iter().fold(Handlers::new(), |handlers, topic| {
        let tokens = tokens.clone();
        handlers.handle(On::<Step>::event(topic), move |step, _| {
            tokens.lock().unwrap().push(step.idempotency_token());
            async { Ok(()) }
        })
    });
    let second = Group::new(format!("{}-2", world.group));
    let builder =
        world.builder().consume(world.settings(), handlers.clone(), ()).consume(second, handlers, ());
    let service = Running::start(builder).await;
    eventually!((service.stats.handled(), service.stats.duplicates()) == (4, 2));
    assert_eq!(std::collections::HashSet::<_>::from_iter(tokens.lock().unwrap().clone()).len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn records_without_an_id_are_told_apart_by_their_place() {
    let world = World::new().await;
    let bare = Raw { headers: Vec::new(), ..step("a", 1).raw() }.header("event_type", "step");
    world.broker.produce("steps", [bare.clone(), bare.header("event_id", "")]).await;
    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.count("effects").await == 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_inside_a_handler_applies_nothing_and_loses_nothing() {
    let (world, gate) = (World::new().await, Gate::default());
    world.produce((1..=3).map(|n| step("a", n))).await;
    let crashing = world.consume(gate.handlers(|step| step.n == 2)).await;
    eventually!(gate.reached() == 1);
    drop(crashing);

    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.count("effects").await >= 3);
    assert_eq!(world.effects().await, keyed((1..=3).map(|n| step("a", n))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_that_rolls_back_by_itself_has_not_succeeded() {
    let world = World::new().await;
    world.produce([step("ROLLBACK", 1), step("ROLLBACK; BEGIN", 1), step("SELECT 1", 1)]).await;
    let handlers = Handlers::new().handle_in_transaction(On::<Step>::event("steps"), |step, tx, _| {
        Box::pin(async move {
            step.apply(tx).await?;
            Ok(Db::execute(tx, step.key.clone()).await?)
        })
    });
    let service = world.consume(handlers).await;
    eventually!(world.states().await == [MessageState::Dead; 2] && service.stats.handled() == 1);
    assert_eq!(world.effects().await, keyed([step("SELECT 1", 1)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_is_not_stored_if_another_replica_has_succeeded() {
    let (world, gate) = (World::new().await, Gate::default());
    world.publish([&step("a", 1)]).await;
    let handlers = gate.plain(|| Err("too late".into()));
    let service = Running::start(world.builder().relay().consume(world.settings(), handlers, ())).await;
    eventually!(gate.reached() == 1);
    world
        .execute("INSERT INTO omnibox.marks (stream, id, sent_at) SELECT 1, event_id, 0 FROM omnibox.log")
        .await;
    gate.open();
    eventually!(service.stats.duplicates() == 1);
    service.stop().await;
    assert_eq!((gate.reached(), world.all_stored().await), (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn handlers_without_a_transaction_pass_over_duplicates_and_held_keys_in_a_backlog() {
    let (world, calls) = (World::on(Broker::new(), 1).await, Arc::<Mutex<Vec<Step>>>::default());
    let steps = Vec::from_iter((0..60).map(|n| step(n % 6, n / 6)));
    let id = uuid::Uuid::now_v7().to_string();
    let same_id = ["a", "b"].map(|key| step(key, 0).raw().header("message_id", &id));
    world.broker.produce("steps", same_id).await;
    world.produce(steps.iter().chain(&steps).cloned()).await;
    let noted = calls.clone();
    let handlers = Handlers::new().handle(On::<Step>::event("steps"), move |event, _| {
        noted.lock().unwrap().push(event.payload().clone());
        async move { if *event == step(0, 4) { Err("no").permanent() } else { Ok(()) } }
    });
    // One worker, so that each mark takes the next message's look-up along.
    let service =
        Running::start(world.builder().consume(world.settings().concurrency(1), handlers, ())).await;
    eventually!((service.stats.handled(), service.stats.duplicates()) == (55, 61));
    let called = steps.into_iter().filter(|step| step.key != "0" || step.n <= 4).chain([step("a", 0)]);
    assert_eq!(keyed(calls.lock().unwrap().clone()), keyed(called));
    assert_eq!((world.count("omnibox.marks").await, world.stored().await.len()), (61, 6));
}
