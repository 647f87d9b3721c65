//! Replays beside live work, and to groups that have never had their events.

use omnibox::{
    Draft, HandlerResult, Record, Relay,
    admin::{Events, MessageState::Dead, Slowdown},
    async_trait,
    transport::Publisher,
};

use super::World;
use crate::support::{Gate, MemoryQueue, Running, Step, eventually, keyed, step};

/// Stops the events of the old keys at its gate.
#[derive(Clone, Default)]
struct Slow(MemoryQueue, Gate);

#[async_trait]
impl Publisher for Slow {
    async fn publish(&self, record: &Record) -> HandlerResult {
        if record.key().unwrap().starts_with(b"old") {
            self.1.pass().await;
        }
        self.0.publish(record).await
    }
}

/// With 2,000 events on 10 keys sent once, and a replay of them that is stopped at the gate.
async fn replaying(world: &World) -> (Slow, Running) {
    let relay = |publisher| world.builder().relay_with(Relay::default().publisher(publisher));
    let (first, slow) = (Slow::default(), Slow::default());
    first.1.open();
    world.publish(&Vec::from_iter((0..2000).map(|n| step(format!("old {}", n % 10), n)))).await;
    let service = Running::start(relay(first)).await;
    world.until_sent().await;
    service.stop().await;
    assert_eq!(world.admin.replay("default", Events::all()).await.unwrap(), 2000);
    let service = Running::start(relay(slow.clone())).await;
    eventually!(slow.1.reached() > 0);
    (slow, service)
}

fn steps_in(queue: &MemoryQueue) -> Vec<Step> {
    queue.records().iter().map(|record| serde_json::from_slice(record.value().unwrap()).unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn only_new_events_of_its_own_keys_wait_for_a_replay() {
    let world = World::new().await;
    let (Slow(queue, gate), _service) = replaying(&world).await;
    world.publish(&[step("old 3", 2000), step("new", 2001)]).await;
    eventually!(steps_in(&queue) == [step("new", 2001)]);
    eventually!(matches!(world.slowdowns().await[..], [Slowdown::Replay { events: 2001, .. }]));
    assert_eq!(world.admin.why("steps", "old 3").await.unwrap().slowdowns.len(), 1);
    assert_eq!(world.admin.prune_log(std::time::Duration::ZERO).await.unwrap(), 0);

    gate.open();
    world.until_sent().await;
    assert_eq!(keyed(steps_in(&queue))["old 3"], Vec::from_iter((3..2000).step_by(10).chain([2000])));
    assert_eq!((queue.records().len(), world.slowdowns().await), (2002, vec![]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_that_is_cancelled_leaves_each_keys_latest_event_last() {
    let world = World::new().await;
    let (Slow(queue, gate), _service) = replaying(&world).await;
    world.publish([&step("old 3", 2000)]).await;
    assert_eq!(world.admin.dry_run().cancel_replays("default").await.unwrap(), 1990);
    assert_eq!(world.admin.cancel_replays("default").await.unwrap(), 1990);
    gate.open();
    world.until_sent().await;
    let sent = keyed(steps_in(&queue));
    let last = sent.values().map(|numbers| *numbers.last().unwrap());
    assert!(last.eq([1990, 1991, 1992, 2000, 1994, 1995, 1996, 1997, 1998, 1999]), "{sent:?}");
    assert_eq!(world.admin.cancel_replays("default").await.unwrap(), 0);
}

/// The group begins after a compaction has left only the last of these.
async fn after_a_compaction(world: &World) -> Running {
    let id = |n| uuid::Uuid::from_u128(n as u128);
    world.publish((1..=3).map(|n| Draft::new(&step("a", n)).unwrap().id(id(n)))).await;
    world.publish(&[step("never seen", 1), step("never seen", 2)]).await;
    let elsewhere =
        Running::start(world.builder().relay_with(Relay::default().publisher(MemoryQueue::default()))).await;
    world.until_sent().await;
    elsewhere.stop().await;
    world.broker.produce("steps", [step("a", 3).raw().header("event_id", id(3).to_string())]).await;
    let group = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(group.stats.handled() == 1);
    group
}

async fn older_events_are_left_to_an_operator(world: &World, group: Running) {
    eventually!((group.stats.handled(), group.stats.duplicates()) == (3, 1));
    assert_eq!(world.effects().await, keyed([step("a", 3), step("never seen", 1), step("never seen", 2)]));
    let stored = world.stored().await;
    assert_eq!(
        Vec::from_iter(stored.iter().map(|message| (message.state, message.holds_key))),
        [(Dead, false); 2]
    );
    assert!(stored[0].error.as_ref().unwrap().contains("a later event of its key"));

    world.publish([&step("a", 4)]).await;
    eventually!(group.stats.handled() == 4);
    assert!(world.retry(stored[0].number).await);
    eventually!(world.effects().await["a"] == [3, 4, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_applies_no_event_after_a_later_one_of_its_key() {
    let world = World::on(crate::support::Broker::new(), 1).await;
    let (group, _relay) = (after_a_compaction(&world).await, world.relay().await);
    world.admin.replay("default", Events::all()).await.unwrap();
    older_events_are_left_to_an_operator(&world, group).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nor_does_a_relay_under_a_new_name() {
    let world = World::on(crate::support::Broker::new(), 1).await;
    let group = after_a_compaction(&world).await;
    let _relay = Running::start(world.builder().relay_with(Relay::new("renamed"))).await;
    older_events_are_left_to_an_operator(&world, group).await;
}

/// It would send new events ahead of them.
#[tokio::test(flavor = "multi_thread")]
async fn a_binary_of_format_1_gets_no_lease_while_events_are_deferred() {
    let world = World::new().await;
    let takes_lease = async || {
        let holder = "(SELECT event_id FROM omnibox.log)";
        world
            .execute(format!(
                "UPDATE omnibox.relays SET holder = {holder}, lease_until = '2999-01-01T00:00:00+00:00'"
            ))
            .await;
        world.leaders().await == 1
    };
    let send_all = async || {
        let relay =
            Running::start(world.builder().relay_with(Relay::default().publisher(MemoryQueue::default())))
                .await;
        world.until_sent().await;
        relay.stop().await;
    };
    world.publish([&step("a", 1)]).await;
    send_all().await;
    world.admin.replay("default", Events::all()).await.unwrap();
    assert!(!takes_lease().await);
    send_all().await;
    assert!(takes_lease().await);
    assert!(matches!(world.admin.replay("default", Events::all()).await, Err(omnibox::Error::Refused(_))));
}
