//! Pausing, retiring, replaying and following.

use std::time::Duration;

use omnibox::{
    Error, Omnibox, Relay, ResultExt as _, Transport,
    admin::{Events, Queue, Replay},
};

use super::World;
use crate::support::{Gate, PATIENCE, Running, Step, eventually, step};

impl World {
    pub(super) async fn pause(&self, queue: &Queue) {
        self.admin.pause(queue).await.unwrap();
        assert_eq!(self.admin.wait_for_stop(queue, PATIENCE).await.unwrap(), [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_finishes_work_in_flight_and_lasts_through_a_restart() {
    let (world, gate) = (World::new().await, Gate::default());
    let (relay, group) = (Queue::relay("default"), Queue::group(&world.group));
    let start =
        || Running::start(world.builder().relay().consume(world.settings(), gate.plain(|| Ok(())), ()));
    let first = start().await;
    world.write([step("a", 1)]).await;
    eventually!(gate.reached() == 1);
    assert!(world.admin.pause(&group).await.unwrap() && !world.admin.pause(&group).await.unwrap());
    assert_eq!(world.admin.wait_for_stop(&group, Duration::ZERO).await.unwrap().len(), 1);
    gate.open();
    world.pause(&group).await;
    assert_eq!(first.stats.handled(), 1);

    world.write([step("a", 2)]).await;
    eventually!(first.stats.relayed() == 2);
    world.pause(&relay).await;
    world.write([step("a", 3)]).await;
    first.stop().await;
    let second = start().await;
    eventually!(second.health.readiness().is_ok());
    assert!(world.admin.resume(&group).await.unwrap());
    eventually!(second.stats.handled() == 1);
    assert_eq!((second.stats.relayed(), world.admin.status().await.unwrap().relays[0].backlog.value), (0, 1));
    world.admin.resume(&relay).await.unwrap();
    eventually!(second.stats.handled() == 2);
    assert_eq!(gate.reached(), 3);
    let actions: Vec<_> =
        world.admin.actions(9).await.unwrap().into_iter().map(|action| action.kind).collect();
    assert_eq!(actions, ["resume", "resume", "pause", "pause"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cycle_passes_over_what_is_paused() {
    let world = World::new().await;
    let builder = Omnibox::builder(world.pool.clone(), Transport::local());
    let mut service = builder.consume("g", world.handlers(|_| Ok(())), ()).build().await.unwrap();
    world.write([step("a", 1)]).await;
    world.pause(&Queue::group("g")).await;
    assert_eq!(service.run_once().await.unwrap().handled, 0);
    world.admin.resume(&Queue::group("g")).await.unwrap();
    assert_eq!(service.run_once().await.unwrap().handled, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_what_has_stopped_is_retired_and_nothing_of_it_is_left() {
    let (world, group) = (World::new().await, Queue::group("g"));
    let handlers = world.handlers(|step| if step.n == 1 { Err("no").permanent() } else { Ok(()) });
    let builder = Omnibox::builder(world.pool.clone(), Transport::local()).consume("g", handlers, ());
    let service = Running::start(builder).await;
    world.publish(&[step("a", 1), step("a", 2), step("b", 2)]).await;
    eventually!(world.count("omnibox.marks").await == 3);
    world.pause(&group).await;
    assert!(matches!(world.admin.retire(&group).await, Err(Error::Refused(why)) if why.contains("in use")));

    // As a process would look that has been cut off.
    world.execute("DELETE FROM omnibox.replicas").await;
    assert_eq!(world.admin.dry_run().retire(&group).await.unwrap(), 2);
    assert_eq!(world.admin.retire(&group).await.unwrap(), 2);
    for table in
        ["queues", "relays", "streams", "routes", "partitions", "marks", "messages", "holds", "replicas"]
    {
        assert_eq!(world.count(&format!("omnibox.{table}")).await, 0, "{table}");
    }
    let health = service.health.clone();
    assert!(matches!(service.ended().await, Err(Error::UnknownQueue(why)) if why.contains("retired")));
    assert!(health.liveness().unwrap_err().to_string().contains("retired"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_sends_what_was_asked_for_and_each_keys_latest_and_consumers_deduplicate_it() {
    let world = World::new().await;
    drop(world.builder().relay_with(Relay::new("idle")).build().await.unwrap());
    let service =
        Running::start(world.builder().relay().consume(world.settings(), world.handlers(|_| Ok(())), ()))
            .await;
    world.write((0..300).map(|n| step(n % 3, n))).await;
    world.until_sent().await;
    eventually!(service.stats.handled() == 300);
    assert_eq!(world.admin.replay("idle", Events::all()).await.unwrap(), 0, "it has passed nothing");

    let which = Events::all().key("steps", "1").positions(1..=150);
    assert_eq!(world.admin.dry_run().replay("default", which.clone()).await.unwrap(), 50);
    world.pause(&Queue::relay("default")).await;
    assert_eq!(world.admin.replay("default", which).await.unwrap(), 50);
    assert_eq!(world.admin.replay("default", Events::all().positions(1..=3)).await.unwrap(), 3);
    assert_eq!(world.admin.status().await.unwrap().relays[0].backlog.value, 51 + 3 + 3);
    world.admin.resume(&Queue::relay("default")).await.unwrap();
    world.until_sent().await;
    eventually!(service.stats.duplicates() == 57);

    // A leader that is at work takes it up too.
    assert_eq!(world.admin.replay("default", Events::all().positions(300..=300)).await.unwrap(), 1);
    eventually!(service.stats.duplicates() == 58);
    let seen = world.broker.read("steps", |seen| seen.len() >= 358);
    let of_key: Vec<_> =
        seen.iter().map(Step::of).filter(|step| step.key == "1").map(|step| step.n).collect();
    assert_eq!(of_key, Vec::from_iter((1..300).step_by(3).chain((1..150).step_by(3)).chain([298, 1, 298])));
    world.check().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_of_events_whose_marks_may_be_gone_must_be_meant() {
    let world = World::new().await;
    let relay = world.relay().await;
    world.publish(&[step("a", 1), step("a", 2)]).await;
    world.until_sent().await;
    relay.stop().await;
    world
        .execute("UPDATE omnibox.log SET created_at = '2020-01-01T00:00:00.000+00:00' WHERE position = 1")
        .await;
    assert!(matches!(world.admin.replay("default", Events::all()).await, Err(Error::Refused(_))));
    assert_eq!(world.admin.status().await.unwrap().relays[0].backlog.value, 0);
    assert_eq!(world.admin.replay("default", Replay::new(Events::all()).of_any_age()).await.unwrap(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn following_gives_what_commits_from_then_on_and_registers_nothing() {
    let world = World::new().await;
    world.publish([&step("a", 0)]).await;
    let mut tail = world.admin.follow(Events::all().key("steps", "a")).await.unwrap();
    world.publish(&Vec::from_iter((1..=100).flat_map(|n| [step("a", n), step("b", n)]))).await;
    for n in 1..=100 {
        let event = tokio::time::timeout(PATIENCE, tail.next()).await.unwrap().unwrap();
        assert_eq!(serde_json::from_slice::<Step>(event.record.value().unwrap()).unwrap(), step("a", n));
    }
    assert_eq!(world.count("omnibox.queues").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn operators_and_pruning_race_with_live_work() {
    let world = World::new().await;
    // Each tenth step is dead the first time.
    let tried = std::sync::Arc::new(std::sync::Mutex::new(std::collections::HashSet::new()));
    let handlers =
        world.handlers(move |step| match step.n % 10 == 0 && tried.lock().unwrap().insert(step.n) {
            true => Err("once").permanent(),
            false => Ok(()),
        });
    let start = || Running::start(world.builder().relay().consume(world.settings(), handlers.clone(), ()));
    let _replicas = [start().await, start().await];
    let write = async {
        for round in 0..100 {
            world.write((0..5).map(|each| step((round + each) % 7, round * 5 + each))).await;
            eventually!(world.count("effects").await >= round * 5 - 100);
        }
        eventually!(world.count("effects").await == 500);
    };
    let mut pruned = 0;
    let meddle = async {
        let (mut random, relay) = (fastrand::Rng::with_seed(5), Queue::relay("default"));
        loop {
            let admin = &world.admin;
            match random.u8(..12) {
                0 => {
                    _ = admin
                        .replay("default", Events::all().key("steps", random.u8(..7).to_string()))
                        .await
                        .unwrap()
                }
                1 => assert!(admin.pause(&relay).await.unwrap() && admin.resume(&relay).await.unwrap()),
                2 | 3 => pruned += admin.prune_log(Duration::ZERO).await.unwrap(),
                // The broker still has every record.
                4 => assert_eq!(admin.prune_marks(&world.group, world.broker.kafka()).await.unwrap(), 0),
                5 => _ = admin.why("steps", random.u8(..7).to_string()).await.unwrap(),
                6 => {
                    let secret = omnibox::Draft::json("steps", "step", 1, &0).unwrap().key("another");
                    world.publish([secret.delay(Duration::from_hours(1))]).await;
                    assert_eq!(admin.erase("steps", "another").await.unwrap().delayed_events, 1);
                }
                7 => _ = admin.status().await.unwrap(),
                _ => _ = admin.retry(omnibox::admin::Messages::all()).await.unwrap(),
            }
        }
    };
    tokio::select! {
        () = Box::pin(write) => {}
        () = Box::pin(meddle) => {}
    }
    world.check().await;
    assert!(
        pruned > 0
            && world.admin.actions(usize::MAX).await.unwrap().iter().any(|action| action.kind == "replay")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_ends_on_the_latest_event_that_a_relays_filter_takes() {
    let (world, queue) = (World::new().await, crate::support::MemoryQueue::default());
    let draft = |event_type, n| omnibox::Draft::json("steps", event_type, 1, &n).unwrap().key("k");
    world.publish([draft("a", 1), draft("a", 2), draft("b", 3)]).await;
    let _relay = Running::start(
        world.builder().relay_with(Relay::default().event_types(["a"]).publisher(queue.clone())),
    )
    .await;
    world.until_sent().await;
    world.admin.replay("default", Events::all().positions(1..=1)).await.unwrap();
    assert!(matches!(world.admin.cancel_replays("default").await, Err(Error::Refused(_))));
    world.until_sent().await;
    assert_eq!(
        Vec::from_iter(queue.records().iter().flat_map(|record| record.value().unwrap().to_vec())),
        b"1212"
    );
}
