//! Publishers of a user's own, and several relays on one log.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use omnibox::{
    Draft, HandlerResult, Record, Relay, ResultExt as _, Transport, admin::MessageState, async_trait,
    transport::Publisher,
};

use super::World;
use crate::support::{Fault, Gate, MemoryQueue, Running, Step, eventually, keyed, quick_retry, step};

fn step_in(record: &Record) -> Step {
    serde_json::from_slice(record.value().unwrap()).unwrap()
}

fn steps_in(queue: &MemoryQueue) -> Vec<Step> {
    queue.records().iter().map(step_in).collect()
}

/// Sends what its function lets through.
struct Picky<F>(MemoryQueue, F);

#[async_trait]
impl<F, R> Publisher for Picky<F>
where
    F: Fn(Step) -> R + Send + Sync + 'static,
    R: Future<Output = HandlerResult> + Send,
{
    async fn publish(&self, record: &Record) -> HandlerResult {
        self.1(step_in(record)).await?;
        self.0.publish(record).await
    }
}

async fn start(world: &World, relay: Relay, publisher: impl Publisher) -> Running {
    Running::start(world.builder().relay_with(relay.retry(quick_retry(3)).publisher(publisher))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_run_side_by_side_up_to_the_limit() {
    let (world, queue, gate) = (World::new().await, MemoryQueue::default(), Gate::default());
    let steps = Vec::from_iter((0..40).map(|n| step(n % 10, n)));
    world.publish(&steps).await;
    let held = gate.clone();
    let publisher = Picky(queue.clone(), move |_| {
        let held = held.clone();
        async move {
            held.pass().await;
            Ok(())
        }
    });
    let relay = start(&world, Relay::default().concurrency(4), publisher).await;
    eventually!(gate.reached() >= 4);
    world.renewals(1).await;
    assert_eq!(gate.reached(), 4);
    gate.open();
    eventually!(relay.stats.relayed() == 40);
    assert_eq!(keyed(steps_in(&queue)), keyed(steps));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_failure_has_its_outcome_and_holds_only_its_key() {
    let (world, queue) = (World::new().await, MemoryQueue::default());
    let publisher = Picky(queue.clone(), |step: Step| async move {
        match &*step.key {
            "plain" => Err("no".into()),
            "permanent" => Err("no").permanent(),
            "panics" => panic!("no"),
            "hangs" => std::future::pending().await,
            _ => Ok(()),
        }
    });
    world.publish(&["plain", "permanent", "panics", "hangs"].map(|key| step(key, 0))).await;
    let _relay = start(&world, Relay::default().timeout(Duration::from_millis(100)), publisher).await;
    let expected = [
        ("hangs", MessageState::Waiting, 0),
        ("panics", MessageState::Dead, 3),
        ("permanent", MessageState::Dead, 1),
        ("plain", MessageState::Dead, 3),
    ];
    eventually!({
        world.publish([&step("healthy", 0)]).await;
        let unsent = world.unsent().await;
        expected.iter().all(|&(key, state, attempts)| {
            unsent.iter().any(|it| {
                (it.record().key(), it.state, it.attempts) == (Some(key.as_bytes()), state, attempts)
            })
        })
    });
    assert_eq!(Vec::from_iter(keyed(steps_in(&queue)).into_keys()), ["healthy"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_leaves_events_in_the_log_and_ends_a_cycle() {
    let (world, queue, fault) = (World::new().await, MemoryQueue::default(), Fault::default());
    let (broken, calls) = (fault.clone(), Arc::new(AtomicUsize::new(0)));
    let counted = calls.clone();
    let publisher = Picky(queue.clone(), move |_| {
        counted.fetch_add(1, SeqCst);
        std::future::ready(broken.check().transient())
    });
    let steps = Vec::from_iter((0..300).map(|n| step(n % 100, n)));
    world.publish(&steps).await;
    let builder = world.builder().relay_with(Relay::default().publisher(publisher));
    let mut service = builder.cycle_patience(Duration::from_secs(3)).build().await.unwrap();
    let cycle = service.run_once().await.unwrap();
    assert_eq!((cycle.relayed, cycle.complete, world.all_stored().await), (0, false, 0));
    let probed = calls.load(SeqCst);
    assert!((101..150).contains(&probed), "{probed} calls");

    let mend = async {
        eventually!(calls.load(SeqCst) >= probed + 100);
        fault.mend();
    };
    let (cycle, ()) = tokio::join!(service.run_once(), mend);
    assert!(cycle.unwrap().complete);
    assert_eq!(keyed(steps_in(&queue)), keyed(steps));
}

/// Takes batches, and spoils each in its own way.
struct Batching(MemoryQueue, Arc<AtomicUsize>);

#[async_trait]
impl Publisher for Batching {
    async fn publish(&self, record: &Record) -> HandlerResult {
        self.0.publish(record).await
    }

    fn batch_size(&self) -> usize {
        5
    }

    async fn publish_batch(&self, records: &[Record]) -> HandlerResult<Vec<HandlerResult>> {
        assert!(records.len() <= 5);
        match self.1.fetch_add(1, SeqCst) {
            0 => Err("the whole batch".into()),
            1 => Ok(vec![Ok(())]),
            _ => {
                records[1..].iter().for_each(|record| self.0.push(record.clone()));
                Ok((0..records.len())
                    .map(|index| if index == 0 { Err("one".into()) } else { Ok(()) })
                    .collect())
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_fails_in_a_batch_is_sent_alone() {
    let (world, queue, batches) = (World::new().await, MemoryQueue::default(), Arc::default());
    let steps = Vec::from_iter((0..60).map(|n| step(n % 20, n)));
    world.publish(&steps).await;
    let relay = start(&world, Relay::default(), Batching(queue.clone(), Arc::clone(&batches))).await;
    eventually!(relay.stats.relayed() == 60);
    assert_eq!(keyed(steps_in(&queue)), keyed(steps));
    assert!(batches.load(SeqCst) > 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn kafka_is_a_publisher_too() {
    let world = World::new().await;
    // Nothing tries a direct send again, and a busy broker can take seconds to admit a new producer.
    let record =
        Record::new("steps", r#"{"key":"secret","n":1}"#).with_key("secret").with_header("h", "secret");
    Transport::from(world.broker.kafka().set("message.timeout.ms", "30000")).publish(&record).await.unwrap();
    assert_eq!(world.delivered(1)["secret"], [1]);
    assert_eq!(format!("{record:?}"), r#"Record { topic: "steps", headers: ["h"], .. }"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_relay_has_its_own_filter_and_cursor() {
    let world = World::new().await;
    let [by_topic, by_type, by_key] = <[MemoryQueue; 3]>::default();
    let out = Picky(MemoryQueue::default(), |_| async { Err("out").transient() });
    world.publish(&[step("a", 1), step("b", 2)]).await;
    world.publish([Draft::json("other", "note", 1, &step("c", 3)).unwrap()]).await;
    let builder = world
        .builder()
        .relay_with(Relay::new("topic").topics(["steps"]).publisher(by_topic.clone()))
        .relay_with(Relay::new("type").event_types(["note"]).publisher(by_type.clone()))
        .relay_with(Relay::new("key").filter(|record| record.key() == Some(b"b")).publisher(by_key.clone()))
        .relay_with(Relay::new("out").publisher(out));
    let _service = Running::start(builder).await;
    eventually!(world.count("omnibox.relays WHERE position = 3").await == 3);
    assert_eq!(keyed(steps_in(&by_topic)), keyed([step("a", 1), step("b", 2)]));
    assert_eq!((steps_in(&by_type), steps_in(&by_key)), (vec![step("c", 3)], vec![step("b", 2)]));
    assert_eq!(world.admin.prune_log(Duration::ZERO).await.unwrap(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_the_filter_panics_on_is_neither_sent_nor_lost() {
    let (world, queue, fault) = (World::new().await, MemoryQueue::default(), Fault::default());
    let broken = fault.clone();
    let relay = Relay::default().filter(move |record| {
        let n = step_in(record).n;
        assert!(n > 2 || broken.check().is_ok());
        n != 2
    });
    world.publish(&[step("a", 1), step("b", 2), step("a", 3), step("c", 4)]).await;
    let _relay = start(&world, relay, queue.clone()).await;
    eventually!(world.dead().await == 2);
    assert_eq!(steps_in(&queue), [step("c", 4)]);

    fault.mend();
    for message in world.unsent().await {
        world.retry(message.number).await;
    }
    eventually!(world.unsent().await.is_empty());
    assert_eq!(steps_in(&queue), [step("c", 4), step("a", 1), step("a", 3)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn plain_errors_on_many_keys_with_no_success_are_an_outage() {
    let (world, queue, fault) = (World::new().await, MemoryQueue::default(), Fault::default());
    let (broken, calls) = (fault.clone(), Arc::new(AtomicUsize::new(0)));
    let counted = calls.clone();
    let publisher = Picky(queue.clone(), move |_| {
        counted.fetch_add(1, SeqCst);
        std::future::ready(broken.check().map_err(Into::into))
    });
    let steps = Vec::from_iter((0..100).map(|n| step(n % 20, n)));
    world.publish(&steps).await;
    let publisher = Arc::new(publisher);
    let relay = || Relay::default().publisher(publisher.clone()).retry(quick_retry(20));
    let _replicas = [
        Running::start(world.builder().relay_with(relay())).await,
        Running::start(world.builder().relay_with(relay())).await,
    ];
    // More than would spend the attempts of each key.
    eventually!(calls.load(SeqCst) > 22 * 20);
    assert!(world.unsent().await.iter().all(|unsent| unsent.state == MessageState::Waiting));
    fault.mend();
    eventually!(queue.records().len() == 100);
    assert_eq!(keyed(steps_in(&queue)), keyed(steps));
}
