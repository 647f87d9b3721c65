//! What a service does unasked: retention, and its health.

use std::time::Duration;

use omnibox::{
    Draft, Group, Handlers, Omnibox, On, Relay, ResultExt as _, Transport,
    admin::{Queue, Retention},
};

use super::World;
use crate::support::{MemoryQueue, Running, Step, eventually, step};

const LONG_AGO: &str = "'2020-01-01T00:00:00.000+00:00'";

impl World {
    /// Makes every chore due, and waits until they have been done.
    async fn do_chores(&self, count: i64) {
        eventually!(self.count("omnibox.chores").await == count);
        self.execute(format!("UPDATE omnibox.chores SET due_at = {LONG_AGO}, wanted_at = {LONG_AGO}")).await;
        eventually!(self.count(&format!("omnibox.chores WHERE wanted_at = {LONG_AGO}")).await == 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_runs_by_itself_and_spares_what_is_undelivered_waiting_or_dead() {
    let world = World::new().await;
    drop(world.builder().relay_with(Relay::new("idle")).build().await.unwrap());
    let handlers = world.handlers(|step| if step.key == "bad" { Err("no").permanent() } else { Ok(()) });
    let start = || {
        Running::start(world.builder().lease(Duration::from_secs(1)).relay().consume(
            world.settings(),
            handlers.clone(),
            (),
        ))
    };
    let _replicas = [start().await, start().await];
    // The topic is seen empty, so no record is from before.
    world.admin.prune_marks(&world.group, world.broker.kafka()).await.unwrap();
    let keyed = |n: i64| Draft::new(&step("a", n)).unwrap().idempotency_key(n.to_string());
    world.publish(&[step("bad", 1), step("bad", 2)]).await;
    world.publish((3..=6).map(keyed)).await;
    eventually!(
        world.count("omnibox.marks").await == 6
            && world.number("max(position) FROM omnibox.relays").await == 6
    );
    world.admin.pause(&Queue::relay("idle")).await.unwrap();
    world
        .execute(format!(
            "UPDATE omnibox.log SET created_at = {LONG_AGO} WHERE position < 5;
             UPDATE omnibox.messages SET stored_at = {LONG_AGO};
             UPDATE omnibox.idempotency_keys SET kept_from = {LONG_AGO} WHERE key = '3';
             UPDATE omnibox.actions SET at = {LONG_AGO};
             UPDATE omnibox.marks SET marked_at = 0 WHERE id = (SELECT event_id FROM omnibox.log WHERE position = 3)"
        ))
        .await;
    let counts = async || {
        let mut counts = Vec::new();
        for table in ["log", "messages", "idempotency_keys", "marks", "actions"] {
            counts.push(world.count(&format!("omnibox.{table}")).await);
        }
        counts
    };

    world.do_chores(2).await;
    assert_eq!(counts().await, [6, 2, 3, 5, 0], "one relay has passed nothing");
    world.admin.retire(&Queue::relay("idle")).await.unwrap();
    world.do_chores(2).await;
    assert_eq!(counts().await, [2, 2, 3, 5, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retention_that_one_service_sets_binds_the_others() {
    let (world, retention) = (World::new().await, Retention::default().with_events(Duration::MAX));
    drop(world.builder().relay().retention(retention).build().await.unwrap());
    let _plain = Running::start(world.builder().lease(Duration::from_secs(1)).relay()).await;
    world.publish(&[step("a", 1), step("a", 2)]).await;
    world.execute(format!("UPDATE omnibox.log SET created_at = {LONG_AGO}")).await;
    world.until_sent().await;
    world.do_chores(1).await;
    assert_eq!(world.logged().await, 2);

    world.admin.set_retention(Retention::default()).await.unwrap();
    eventually!(world.logged().await == 1);
    assert_eq!(world.admin.retention().await.unwrap(), Retention::default());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sources_marks_go_only_at_an_age_that_is_set_and_a_cycle_prunes_too() {
    let (world, queue) = (World::new().await, MemoryQueue::default());
    for (group, left) in
        [(Group::new("g"), 1), (Group::new("g").prune_marks_after(Duration::from_hours(1)), 0)]
    {
        let builder = Omnibox::builder(world.pool.clone(), Transport::from_source(queue.clone()));
        let builder =
            builder.cycle_patience(Duration::from_millis(300)).consume(group, world.handlers(|_| Ok(())), ());
        let mut service = builder.build().await.unwrap();
        queue.push(
            omnibox::Record::new("steps", r#"{"key": "a", "n": 1}"#).with_id("1").with_event_type("step", 1),
        );
        eventually!(service.run_once().await.is_ok() && world.count("omnibox.marks").await == 1);
        world
            .execute(format!(
                "UPDATE omnibox.marks SET marked_at = 0; UPDATE omnibox.chores SET due_at = {LONG_AGO}"
            ))
            .await;
        service.run_once().await.unwrap();
        assert_eq!(world.count("omnibox.marks").await, left);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broker_outage_fails_neither_probe_and_a_shutdown_fails_readiness() {
    let world = World::mocked().await;
    world.broker.mock().broker_down(1).unwrap();
    let builder = || world.builder().relay().consume(world.settings(), world.handlers(|_| Ok(())), ());
    let idle = builder().build().await.unwrap().health();
    assert!(idle.liveness().is_ok() && idle.readiness().is_err());

    let mut service = Running::start(builder()).await;
    world.publish([&step("a", 1)]).await;
    world.renewals(4).await;
    let health = service.health.clone();
    assert_eq!(health.readiness(), Ok(()));
    service.stopping().await;
    eventually!(health.readiness().is_err());
    service.ended().await.unwrap();
    assert_eq!(health.liveness(), Ok(()));

    let dropped = Running::start(builder()).await;
    let health = dropped.health.clone();
    eventually!(health.readiness().is_ok());
    drop(dropped);
    eventually!(health.liveness().is_err());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn a_handler_that_blocks_its_thread_fails_liveness_until_it_returns() {
    let (world, (release, released)) = (World::new().await, std::sync::mpsc::channel::<()>());
    let released = std::sync::Arc::new(std::sync::Mutex::new(released));
    let handlers = Handlers::new().handle(On::<Step>::event("steps"), move |_, _| {
        let released = released.clone();
        async move {
            let _ = released.lock().unwrap().recv();
            Ok(())
        }
    });
    let builder = Omnibox::builder(world.pool.clone(), Transport::local()).lease(Duration::from_secs(1));
    world.publish([&step("a", 1)]).await;
    let service =
        Running::start(builder.consume(Group::new("g").timeout(Duration::from_millis(100)), handlers, ()))
            .await;
    // The blocked thread may be the one that drives the runtime's timers.
    let health = service.health.clone();
    let watch = move || {
        (0..6000).find_map(|_| {
            health.liveness().err().or_else(|| {
                std::thread::park_timeout(Duration::from_millis(10));
                None
            })
        })
    };
    let why = tokio::task::spawn_blocking(watch).await.unwrap().unwrap().to_string();
    assert!(why.starts_with("handler `") && service.health.readiness().is_err(), "{why}");
    drop(release);
    eventually!(service.health.liveness().is_ok());
}
