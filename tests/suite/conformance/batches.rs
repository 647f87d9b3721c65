//! Handlers of many events at once.

use std::sync::{Arc, Mutex};

use omnibox::{
    Event, HandlerError, HandlerPolicy, HandlerResult, ResultExt as _, State, admin::MessageState::*,
    event_handler,
};
use sqlx::Transaction;

use super::{Db, World};
use crate::support::{Fault, Running, Step, eventually, keyed, step};

#[derive(Clone, Default)]
struct Seen {
    sizes: Arc<Mutex<Vec<usize>>>,
    outage: Option<Fault>,
}

omnibox::handlers!(state = Seen, database = Db);

#[event_handler(topic = "steps", event_type = "step", version = 1, policy = HandlerPolicy::new().batch_size(50))]
async fn apply_all(
    steps: Vec<Event<Step>>,
    tx: &mut Transaction<'_, Db>,
    State(seen): State<Seen>,
) -> HandlerResult {
    seen.sizes.lock().unwrap().push(steps.len());
    seen.outage.map_or(Ok(()), |outage| outage.check()).transient()?;
    omnibox::Outbox::new().publish(tx, omnibox::Draft::json("echoes", "echo", 1, &0)?).await?;
    for step in steps {
        step.apply(tx).await?;
        match (&*step.key, step.n, step.attempt()) {
            ("guilty", 3, _) => return Err(HandlerError::permanent("never")),
            ("flaky", 3, 1) => return Err("not yet".into()),
            ("old", 3, _) => return Err(HandlerError::stale("overtaken")),
            _ => {}
        }
    }
    Ok(())
}

fn rounds<'a>(keys: &'a [&str], count: i64) -> impl Iterator<Item = Step> + 'a {
    (0..count).flat_map(move |n| keys.iter().map(move |key| step(key, n)))
}

#[tokio::test(flavor = "multi_thread")]
async fn many_events_share_a_transaction_once_each_and_in_order() {
    let (world, seen, keys) = (World::new().await, Seen::default(), ["a", "b", "c", "d", "e"]);
    world.produce(rounds(&keys, 200).flat_map(|step| [step.clone(), step])).await;
    let service = Running::start(world.builder().consume(world.settings(), handlers(), seen.clone())).await;
    eventually!((service.stats.handled(), service.stats.duplicates()) == (1000, 1000));
    assert_eq!(world.effects().await, keyed(rounds(&keys, 200)));
    assert_eq!(world.count("omnibox.log WHERE headers IS NOT NULL").await, 0, "a batch is no cause");
    let sizes = seen.sizes.lock().unwrap();
    assert!(sizes.len() < 200 && sizes.iter().all(|size| (1..=50).contains(size)), "{sizes:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_batch_is_split_until_the_guilty_message_stands_alone() {
    let (world, keys) = (World::new().await, ["a", "guilty", "flaky", "old", "garbled", "b"]);
    let raw =
        |step: Step| if (&*step.key, step.n) == ("garbled", 3) { step.raw().value("?") } else { step.raw() };
    world.broker.produce("steps", rounds(&keys, 30).map(raw)).await;
    let service =
        Running::start(world.builder().consume(world.settings(), handlers(), Seen::default())).await;

    let applied = |step: &Step| match &*step.key {
        "guilty" | "garbled" => step.n < 3,
        "old" => step.n != 3,
        _ => true,
    };
    eventually!(service.stats.handled() == 125 && world.stored().await.len() == 54);
    assert_eq!(world.effects().await, keyed(rounds(&keys, 30).filter(applied)));
    let blamed: Vec<_> = world.stored().await.into_iter().filter(|message| message.attempts > 0).collect();
    assert!(blamed.iter().all(|message| message.state == Dead && message.event_id().ends_with("-3")));
    assert_eq!((blamed.len(), service.stats.failures(), service.stats.stale()), (2, 3, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_neither_blames_a_batch_nor_stores_it() {
    let (world, outage) = (World::new().await, Fault::default());
    let steps = || (0..600).map(|n| step(n % 300, n));
    world.produce(steps()).await;
    let seen = Seen { outage: Some(outage.clone()), ..Seen::default() };
    let service = Running::start(world.builder().consume(world.settings(), handlers(), seen)).await;
    eventually!(service.stats.failures() > 100);
    let stored = world.stored().await;
    assert!(stored.len() < 300 && stored.iter().all(|message| message.attempts == 0), "{}", stored.len());
    outage.mend();
    eventually!(service.stats.handled() == 600);
    assert_eq!(world.effects().await, keyed(steps()));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_key_fills_batches_from_the_local_transport_too() {
    let (world, seen) = (World::new().await, Seen::default());
    world.publish(&Vec::from_iter(rounds(&["a"], 500))).await;
    let builder = omnibox::Omnibox::builder(world.pool.clone(), omnibox::Transport::local());
    let service = Running::start(builder.consume(world.settings(), handlers(), seen.clone())).await;
    eventually!(service.stats.handled() == 500);
    assert_eq!(world.effects().await, keyed(rounds(&["a"], 500)));
    assert!(seen.sizes.lock().unwrap().contains(&50), "{:?}", seen.sizes);
}

#[tokio::test(flavor = "multi_thread")]
async fn copies_within_a_busy_keys_batch_from_the_local_transport_run_once() {
    let world = World::new().await;
    let draft =
        |n: i64| omnibox::Draft::new(&step("a", n / 2)).unwrap().id(uuid::Uuid::from_u128(n as u128 / 2 + 1));
    world.publish((0..400).map(draft)).await;
    let builder = omnibox::Omnibox::builder(world.pool.clone(), omnibox::Transport::local());
    let service = Running::start(builder.consume("g", handlers(), Seen::default())).await;
    eventually!((service.stats.handled(), service.stats.duplicates()) == (200, 200));
    world.until_sent_by("local:g").await;
    assert_eq!(world.effects().await, keyed(rounds(&["a"], 200)));
    service.stop().await;
}
