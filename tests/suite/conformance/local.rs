//! Groups that read the log themselves, and single cycles.

use std::time::Duration;

use omnibox::{Builder, Draft, Handlers, Omnibox, On, Outbox, Relay, ResultExt as _, Retry, Transport};

use super::{Db, World};
use crate::support::{Fault, Gate, MemoryQueue, Running, Step, eventually, keyed, step};

fn local(world: &World) -> Builder<Db> {
    Omnibox::builder(world.pool.clone(), Transport::local()).lease(Duration::from_secs(3)).relay()
}

fn applying(world: &World, group: &str) -> Builder<Db> {
    local(world).consume(group, world.handlers(|_| Ok(())), ())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_that_is_not_running_keeps_its_events() {
    let world = World::new().await;
    let mut late = applying(&world, "late").build().await.unwrap();
    let _only_relays = Running::start(local(&world)).await;
    let early = Running::start(applying(&world, "early")).await;
    world.publish(&[step("a", 1), step("a", 2)]).await;
    eventually!(early.stats.handled() == 2 && world.count("omnibox.relays WHERE position = 2").await == 1);
    assert_eq!(world.admin.prune_log(Duration::ZERO).await.unwrap(), 0);
    assert_eq!(late.run_once().await.unwrap().handled, 2);
    eventually!(world.admin.prune_log(Duration::ZERO).await.unwrap() == 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_only_a_newer_binary_handles_waits_for_it() {
    let world = World::new().await;
    let _old = Running::start(applying(&world, &world.group)).await;
    world.publish([&step("a", 1)]).await;
    eventually!(world.count("effects").await == 1);
    let notes = On::<i64>::version("notes", "note", 1);
    let handlers = world.handlers(|_| Ok(())).handle(notes, |_, _| async { Ok(()) });
    let mut new = local(&world).consume(world.settings(), handlers, ()).build().await.unwrap();
    world.publish(["notes", "nobody"].map(|topic| Draft::json(topic, "note", 1, &1).unwrap())).await;
    let cycle = new.run_once().await.unwrap();
    assert_eq!((cycle.handled, cycle.complete, world.stored().await.len()), (1, true, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_keeps_the_lead_until_its_handlers_have_finished() {
    let (world, gate) = (World::new().await, Gate::default());
    let mut first = Running::start(local(&world).consume("g", gate.plain(|| Ok(())), ())).await;
    world.publish(&[step("a", 1), step("a", 2)]).await;
    eventually!(gate.reached() == 1);
    let _second = Running::start(applying(&world, "g")).await;
    first.stopping().await;
    world.renewals(4).await;
    gate.open();
    first.ended().await.unwrap();
    eventually!(world.count("effects").await > 0);
    assert_eq!(world.effects().await, keyed([step("a", 2)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn marks_outlast_the_events_of_the_log() {
    let world = World::new().await;
    let mut service = applying(&world, "g").build().await.unwrap();
    world.publish([&step("a", 1)]).await;
    service.run_once().await.unwrap();
    world.age_marks(8).await;
    world.publish([&step("a", 2)]).await;
    service.run_once().await.unwrap();
    world.admin.prune_marks("g", Transport::local()).await.unwrap();
    assert_eq!(world.count("omnibox.marks").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cycle_follows_what_handlers_publish_and_counts_only_its_own() {
    let world = World::new().await;
    let handlers = Handlers::<(), Db>::new().handle_in_transaction(
        On::<crate::support::Step>::event("steps"),
        |event, tx, _| {
            Box::pin(async move {
                if event.n > 0 {
                    Outbox::new().publish(tx, &step("a", event.n - 1)).await?;
                }
                Ok(())
            })
        },
    );
    let mut service = local(&world).consume("g", handlers, ()).build().await.unwrap();
    for n in [4, 1] {
        world.publish([&step("a", n)]).await;
        let cycle = service.run_once().await.unwrap();
        assert_eq!((cycle.handled, cycle.duplicates, cycle.complete), (n as u64 + 1, 0, true));
    }
    assert_eq!(service.run_once().await.unwrap().handled, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cycle_runs_what_is_due_and_leaves_the_rest() {
    let (world, fault) = (World::new().await, Fault::default());
    let (broken, hour) = (fault.clone(), Duration::from_hours(1));
    let group = world.settings().retry(Retry::attempts(5).delays(hour, hour));
    let handlers = world.handlers(move |_| Ok(broken.check()?));
    let mut service = local(&world).consume(group, handlers, ()).build().await.unwrap();
    world.publish(&[step("a", 1), step("a", 2)]).await;
    let cycle = service.run_once().await.unwrap();
    assert_eq!((cycle.handled, cycle.failures, cycle.complete), (0, 1, true));
    fault.mend();
    world.retry(world.stored().await[0].number).await;
    assert_eq!(service.run_once().await.unwrap().handled, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cycle_ends_while_another_replica_leads_and_is_stuck() {
    let (world, gate) = (World::new().await, Gate::default());
    let stuck = gate.plain(|| Err("out").transient());
    let _leader = Running::start(local(&world).consume("g", stuck, ())).await;
    world.publish([&step("a", 1)]).await;
    eventually!(gate.reached() == 1);
    let mut service = applying(&world, "g").cycle_patience(Duration::from_millis(300)).build().await.unwrap();
    let cycle = service.run_once().await.unwrap();
    assert_eq!((cycle.handled, cycle.complete), (0, false));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cycle_ends_while_the_broker_is_down_and_other_relays_finish() {
    let (world, queue) = (World::mocked().await, MemoryQueue::default());
    world.broker.mock().broker_down(1).unwrap();
    world.publish([&step("a", 1)]).await;
    let builder = world.builder().relay().relay_with(Relay::new("other").publisher(queue));
    let mut service = builder.cycle_patience(Duration::from_secs(2)).build().await.unwrap();
    let cycle = service.run_once().await.unwrap();
    assert_eq!((cycle.relayed, cycle.complete), (1, false));
}

#[tokio::test(flavor = "multi_thread")]
async fn delayed_events_come_once_they_are_due_in_a_cycle_and_in_a_run() {
    let world = World::new().await;
    let mut service = applying(&world, "g").build().await.unwrap();
    let delayed = |n, delay| Draft::new(&step("a", n)).unwrap().delay(delay);
    world.publish([delayed(1, Duration::from_hours(1))]).await;
    assert_eq!(service.run_once().await.unwrap().handled, 0);
    world.execute("UPDATE omnibox.delayed SET due_at = '2000-01-01T00:00:00.000+00:00'").await;
    assert_eq!(service.run_once().await.unwrap().handled, 1);

    let _running = Running::start(applying(&world, "g")).await;
    world.publish([delayed(2, Duration::from_millis(200))]).await;
    eventually!(world.count("effects").await == 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn busy_keys_leave_room_for_another() {
    let (world, [until_read, busy]) = (World::new().await, [Gate::default(), Gate::default()]);
    let gates = [until_read.clone(), busy.clone()];
    let handlers = Handlers::new().handle(On::<Step>::event("steps"), move |step, _| {
        let gate = gates.get(step.n as usize).cloned();
        async move {
            if let Some(gate) = gate {
                gate.pass().await;
            }
            Ok(())
        }
    });
    let service = Running::start(local(&world).consume("g", handlers, ())).await;
    // More than the inbox's buffer holds, and less than the relay's window.
    world.publish(&Vec::from_iter((0..16_000).map(|n| step(n % 8, n / 8)))).await;
    world.publish([&step("last", 2)]).await;
    eventually!(service.stats.handled() == 1);
    until_read.open();
    eventually!(busy.reached() == 8);

    world.publish([&step("another", 2)]).await;
    eventually!(service.stats.handled() == 10);
    assert_eq!((busy.reached(), service.stats.failures()), (8, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_that_outgrows_the_window_lets_a_healthy_handler_go_on() {
    let world = World::new().await;
    let out = On::<i64>::version("steps", "call", 1);
    let handlers = world.handlers(|_| Ok(())).handle(out, |_, _| async { Err("out").transient() });
    let event = |n: i64| match n % 101 {
        0 => Draft::new(&step("healthy", n)).unwrap(),
        key => Draft::json("steps", "call", 1, &n).unwrap().key(key.to_string()),
    };
    world.publish((0..250 * 101).map(event)).await;
    let service = Running::start(local(&world).consume("g", handlers, ())).await;
    eventually!(service.stats.handled() == 250);
}

#[tokio::test(flavor = "multi_thread")]
async fn events_without_a_key_that_share_an_id_are_handled_once() {
    let (world, id) = (World::new().await, uuid::Uuid::now_v7());
    world.publish((0..100).map(|n| Draft::json("steps", "step", 1, &step("a", n)).unwrap().id(id))).await;
    let service = Running::start(applying(&world, "g")).await;
    eventually!(service.stats.duplicates() == 99);
    assert_eq!(world.effects().await, keyed([step("a", 0)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_nothing_takes_is_reported_and_a_group_that_gains_it_reads_what_the_log_has() {
    let world = World::new().await;
    let note = |n| Draft::json("notes", "step", 1, &step("note", n)).unwrap().key("k");
    let _old = Running::start(applying(&world, "g")).await;
    world.publish((0..5).map(note)).await;
    world.write([step("a", 1)]).await;
    world.until_sent_by("local:g").await;
    let untaken = world.admin.status().await.unwrap().untaken;
    assert!(matches!(&untaken[..], [one] if (&*one.topic, one.position) == ("notes", 5)), "{untaken:?}");
    let findings = world.admin.doctor(None, None).await.unwrap();
    assert!(findings.iter().any(|finding| finding.problem.contains(r#"on topic "notes""#)), "{findings:?}");

    let notes = On::<Step>::any_version("notes", "step");
    let apply = world
        .handlers(|_| Ok(()))
        .handle_in_transaction(notes, |note, tx, _| Box::pin(async move { Ok(note.apply(tx).await?) }));
    let mut new = local(&world).consume("g", apply, ()).build().await.unwrap();
    world.publish([note(5)]).await;
    assert!(new.run_once().await.unwrap().complete);
    assert_eq!(world.effects().await["note"], [0, 1, 2, 3, 4, 5]);
    assert_eq!(world.admin.status().await.unwrap().untaken, []);
}
