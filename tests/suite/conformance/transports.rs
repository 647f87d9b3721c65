//! The same scenarios on every transport.

use std::time::Duration;

use omnibox::{Builder, Draft, Handlers, Omnibox, Relay, ResultExt as _, Transport, admin::MessageState};

use super::{Db, World};
use crate::support::{Fault, Gate, MemoryQueue, Running, eventually, keyed, step};

/// Where the relay sends, and where the group reads.
type Ends = (Transport, Transport);

fn service(world: &World, (to, from): &Ends, handlers: Handlers<(), Db>) -> Builder<Db> {
    let builder = Omnibox::builder(world.pool.clone(), to.clone()).lease(Duration::from_secs(3));
    builder.relay_with(Relay::default()).consume_from(from.clone(), world.settings(), handlers, ())
}

async fn committed_events_take_effect_once_and_in_order(world: World, ends: Ends) {
    let _service = Running::start(service(&world, &ends, world.handlers(|_| Ok(())))).await;
    let mut tx = world.pool.begin().await.unwrap();
    omnibox::Outbox::new().publish(&mut tx, &step("rolled back", 0)).await.unwrap();
    tx.rollback().await.unwrap();
    let steps = Vec::from_iter((0..200).map(|n| step(n % 7, n)));
    world.publish(&steps).await;
    eventually!(world.count("effects").await >= 200);
    assert_eq!(world.effects().await, keyed(steps));
}

async fn what_cannot_be_handled_is_stored_and_holds_only_its_key(world: World, ends: Ends) {
    let fault = Fault::default();
    let broken = fault.clone();
    let handlers = world.handlers(move |step| if step.n == 0 { broken.check().permanent() } else { Ok(()) });
    let _service = Running::start(service(&world, &ends, handlers)).await;
    world.publish(&[step("a", 0), step("a", 1), step("b", 2)]).await;
    world.publish([Draft::json("steps", "unheard of", 1, &1).unwrap()]).await;
    eventually!(world.stored().await.len() == 3 && world.count("effects").await == 1);
    eventually!(world.states().await.contains(&MessageState::Dead));
    assert!(world.states().await.contains(&MessageState::Unhandled));

    fault.mend();
    let dead = world.stored().await.into_iter().find(|message| message.state == MessageState::Dead);
    world.retry(dead.unwrap().number).await;
    eventually!(world.count("effects").await == 3);
    assert_eq!(world.effects().await["a"], [0, 1]);
}

async fn a_crash_in_a_handler_loses_and_repeats_nothing(world: World, ends: Ends) {
    let (gate, steps) = (Gate::default(), Vec::from_iter((0..30).map(|n| step(n % 3, n))));
    let crashing = Running::start(service(&world, &ends, gate.handlers(|step| step.n == 15))).await;
    world.publish(&steps).await;
    eventually!(gate.reached() == 1);
    drop(crashing);
    let _next = Running::start(service(&world, &ends, world.handlers(|_| Ok(())))).await;
    eventually!(world.count("effects").await >= 30);
    assert_eq!(world.effects().await, keyed(steps));
}

async fn the_exported_checks_pass(world: World, (to, from): Ends) {
    omnibox::testing::check_transport(world.pool.clone(), "steps", &world.group, to, from).await;
}

async fn a_cycle_takes_events_all_the_way(world: World, ends: Ends) {
    let builder = service(&world, &ends, world.handlers(|_| Ok(())));
    let mut service = builder.cycle_patience(Duration::from_secs(8)).build().await.unwrap();
    world.publish(&[step("a", 1), step("a", 2)]).await;
    let cycle = service.run_once().await.unwrap();
    assert_eq!((cycle.relayed, cycle.handled, cycle.complete), (2, 2, true));
    assert_eq!(world.effects().await["a"], [1, 2]);
}

macro_rules! on_every_transport {
    ($($scenario:ident),*) => {$(
        mod $scenario {
            use super::*;

            #[tokio::test(flavor = "multi_thread")]
            async fn kafka() {
                let world = World::new().await;
                let kafka = Transport::from(world.broker.kafka());
                $scenario(world, (kafka.clone(), kafka)).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn local() {
                $scenario(World::new().await, (Transport::local(), Transport::local())).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn custom() {
                let queue = MemoryQueue::default();
                let ends = (Transport::from_publisher(queue.clone()), Transport::from_source(queue));
                $scenario(World::new().await, ends).await;
            }
        }
    )*};
}

on_every_transport!(
    committed_events_take_effect_once_and_in_order,
    what_cannot_be_handled_is_stored_and_holds_only_its_key,
    a_crash_in_a_handler_loses_and_repeats_nothing,
    the_exported_checks_pass,
    a_cycle_takes_events_all_the_way
);

#[tokio::test(flavor = "multi_thread")]
async fn a_source_hears_only_of_records_that_are_handled_or_stored() {
    let (world, queue, gate) = (World::new().await, MemoryQueue::default(), Gate::default());
    let record = |topic| omnibox::Record::new(topic, r#"{"key":"a","n":1}"#).with_event_type("step", 1);
    for record in [record("steps").with_id("1"), record("elsewhere"), record("no\0topic"), record("steps")] {
        queue.push(record);
    }
    let builder = Omnibox::builder(world.pool.clone(), Transport::from_source(queue.clone()));
    let service = Running::start(builder.consume(world.settings(), gate.plain(|| Ok(())), ())).await;
    eventually!(gate.reached() == 2 && queue.acknowledged() == [1, 2]);
    assert_eq!(world.states().await, [MessageState::Unhandled; 2]);

    gate.open();
    queue.push(record("steps").with_id("1"));
    eventually!(queue.acknowledged().len() == 5);
    assert_eq!((service.stats.handled(), service.stats.duplicates()), (2, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transport_that_cannot_do_its_part_is_refused() {
    let (world, queue) = (World::new().await, MemoryQueue::default());
    let swapped = (Transport::from_source(queue.clone()), Transport::from_publisher(queue));
    let builder = service(&world, &swapped, world.handlers(|_| Ok(())));
    let builder = builder.relay_with(Relay::new("local:x").topics([""; 0]));
    let error = builder.build().await.unwrap_err().to_string();
    for mistake in ["or a publisher", "or a source", "kept for local", "empty list"] {
        assert!(error.contains(mistake), "{error}");
    }
}

/// Leaves out the headers that omnibox does not need.
struct Careless(MemoryQueue);

#[omnibox::async_trait]
impl omnibox::transport::Publisher for Careless {
    async fn publish(&self, record: &omnibox::Record) -> omnibox::HandlerResult {
        let needed = record.headers().iter().filter(|(name, _)| *name != b"note");
        self.0.push(record.clone().with_headers(needed.collect()));
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
#[should_panic = "has lost its id, key, header or text"]
async fn the_exported_checks_fail_a_transport_that_drops_a_header() {
    let queue = MemoryQueue::default();
    let ends = (Transport::from_publisher(Careless(queue.clone())), Transport::from_source(queue));
    the_exported_checks_pass(World::new().await, ends).await;
}
