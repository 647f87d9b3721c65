//! Finding stored messages, and clearing them.

use omnibox::{
    Draft, Error, HandlerError, ResultExt as _,
    admin::{Events, MessageState::*, Messages, Queue, Wait, Whereabouts},
};

use super::World;
use crate::support::{Fault, Running, eventually, keyed, step};

impl World {
    /// Keys `a`, `b` and `c` have three steps each. The first of `a` and `b` is dead until the fault is mended.
    async fn with_two_dead(fault: &Fault) -> (Self, Running) {
        let (world, broken) = (Self::new().await, fault.clone());
        let handlers = world.handlers(move |step| match (&*step.key, step.n) {
            ("a" | "b", 1) => broken.check().map_err(|_| format!("no {} today", step.key)).permanent(),
            _ => Ok(()),
        });
        world.write((1..=3).flat_map(|n| ["a", "b", "c"].map(|key| step(key, n)))).await;
        let service = Running::start(world.builder().relay().consume(world.settings(), handlers, ())).await;
        eventually!(world.stored().await.len() == 6 && service.stats.handled() == 3);
        (world, service)
    }

    async fn found(&self, which: Messages) -> usize {
        self.admin.messages(which, 100).await.unwrap().len()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn status_and_filters_show_what_is_stored() {
    let (world, _service) = World::with_two_dead(&Fault::default()).await;
    eventually!(world.admin.status().await.unwrap().relays[0].backlog.value == 0);
    let status = world.admin.status().await.unwrap();
    let (relay, group) = (&status.relays[0], &status.groups[0]);
    assert_eq!(
        [group.dead, group.waiting, group.unhandled, group.held_keys].map(|count| count.value),
        [2, 4, 0, 2]
    );
    assert!(relay.leader.as_ref().unwrap().ends_with(&format!(":{}", std::process::id())));
    assert_eq!((&group.replicas, relay.oldest_event_at), (&Vec::from_iter(relay.leader.clone()), None));

    let (all, stored) = (Messages::all, world.stored().await);
    for (which, count) in [
        (all(), 6),
        (all().state(Dead), 2),
        (all().state(Dead).state(Waiting), 6),
        (all().key("steps", "a"), 3),
        (all().key("steps", "a").state(Waiting), 2),
        (all().key("other", "a"), 0),
        (all().topic("steps").event_type("step"), 6),
        (all().event_type("ste"), 0),
        (all().error_contains("no b"), 1),
        (all().error_contains("%"), 0),
        (all().event_id(stored[2].event_id()), 1),
        (all().numbers([stored[0].number, stored[5].number, -1]), 2),
        (all().numbers([]), 0),
        (all().after(stored[3].number), 2),
        (all().since(status.at), 0),
        (all().until(status.at), 6),
        (Queue::relay("default").into(), 0),
    ] {
        assert_eq!(world.found(which.clone()).await, count, "{which}");
    }
    let unknown = world.admin.messages(Queue::group("biling"), 1).await.unwrap_err();
    assert!(matches!(&unknown, Error::UnknownQueue(what) if what.contains(&world.group)), "{unknown}");
}

#[tokio::test(flavor = "multi_thread")]
async fn status_shows_a_backlog_and_a_lag() {
    let world = World::new().await;
    let idle = world.builder().relay().consume(world.settings(), world.handlers(|_| Ok(())), ());
    drop(idle.build().await.unwrap());
    world.publish(&[step("a", 1), step("a", 2)]).await;
    world.produce((0..7).map(|n| step(n, n))).await;
    let lag = async || {
        let lags = world.admin.lag(&world.group, world.broker.kafka()).await.unwrap();
        (lags.len(), lags.iter().map(|lag| lag.records).sum::<u64>())
    };
    let relay = world.admin.status().await.unwrap().relays.remove(0);
    assert_eq!((relay.backlog.value, relay.leader, lag().await), (2, None, (4, 7)));
    let unsent = world.admin.events(Events::all(), 10).await.unwrap();
    assert_eq!(relay.oldest_event_at, Some(unsent[1].published_at));

    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(lag().await == (4, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn large_counts_are_estimated_closely() {
    let world = World::new().await;
    drop(world.builder().relay().build().await.unwrap());
    // Dense at first and then sparse, which no single ratio would estimate.
    world
        .execute(
            "WITH RECURSIVE each_of (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM each_of WHERE n < 150000)
             INSERT INTO omnibox.log (position, event_id, topic, event_type)
             SELECT CASE WHEN n < 110000 THEN n ELSE n * 50 - 5390000 END, '0123456789abcdef0123456789abcdef', 't', 't' FROM each_of"
                .replace("'0123456789abcdef0123456789abcdef'", if world.database.url.starts_with("sqlite") { "zeroblob(16)" } else { "gen_random_uuid()" }),
        )
        .await;
    let backlog = world.admin.status().await.unwrap().relays[0].backlog;
    assert!(backlog.estimated && (130_000..175_000).contains(&backlog.value), "{backlog}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_is_retried_or_discarded_after_a_dry_run_and_is_on_record() {
    let fault = Fault::default();
    let (world, _service) = World::with_two_dead(&fault).await;
    let (admin, dead) = (world.admin.acting_as("the console"), Messages::all().state(Dead));
    fault.mend();
    assert_eq!(admin.dry_run().retry(Messages::all()).await.unwrap(), 2, "those behind need no retry");
    assert_eq!(admin.dry_run().discard(dead.clone()).await.unwrap(), 2);
    assert!(matches!(admin.dry_run().pause(&Queue::group(&world.group)).await, Err(Error::Refused(_))));
    assert_eq!((world.found(dead.clone()).await, admin.actions(10).await.unwrap()), (2, vec![]));

    assert_eq!(admin.discard(Messages::all().key("steps", "b").state(Dead).state(Waiting)).await.unwrap(), 3);
    assert_eq!(world.admin.retry(dead).await.unwrap(), 1);
    eventually!(world.held_keys().await == 0);
    assert_eq!(world.effects().await, keyed((1..=3).flat_map(|n| [step("a", n), step("c", n)])));

    let [retry, discard] = &admin.actions(10).await.unwrap()[..] else { panic!("two actions") };
    assert_eq!((&*retry.kind, &*retry.subject, retry.affected), ("retry", "dead", 1));
    assert_eq!((&*discard.actor, &*discard.kind, discard.affected), ("the console", "discard", 3));
    assert!(retry.actor.contains('@') && !discard.subject.contains("\"b\""), "{retry:?} {discard:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn many_unhandled_messages_are_retried_in_their_order() {
    let world = World::new().await;
    let steps = || (0..1100).map(|n| step(n % 50, n));
    world.expect(steps()).await;
    world.broker.produce("steps", steps().map(|step| step.raw().header("event_type", "later"))).await;
    let first = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.all_stored().await == 1100);
    first.stop().await;
    assert_eq!(world.admin.retry(Messages::all().state(Unhandled)).await.unwrap(), 1100);

    let renamed = world.settings().read_with(|record| {
        record.set_event_type("step");
        Ok(())
    });
    let _second = Running::start(world.builder().consume(renamed, world.handlers(|_| Ok(())), ())).await;
    world.check_effects().await;
    assert_eq!(world.admin.actions(10).await.unwrap()[0].affected, 1100);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_attempts_error_is_kept_and_an_outage_counts_once() {
    let (world, outage) = (World::new().await, Fault::default());
    let out = outage.clone();
    let handlers = world.handlers(move |step| {
        out.check().transient()?;
        Err(HandlerError::from(format!("failure {}", step.attempt())))
    });
    world.produce([step("a", 1)]).await;
    let service = world.consume(handlers).await;
    eventually!(service.stats.failures() > 3);
    outage.mend();
    eventually!(world.states().await == [Dead]);
    for round in 1..=9 {
        world.retry(world.stored().await[0].number).await;
        eventually!(world.states().await == [Dead]);
        let history = world.stored().await.remove(0).setbacks;
        let errors: Vec<_> = history.iter().map(|setback| (setback.attempts, &*setback.error)).collect();
        assert_eq!((errors.len(), errors[0]), (25.min(4 + 3 * round), (0, "broken")));
        assert!(
            history[0].times > 3 && errors.ends_with(&[(1, "failure 1"), (2, "failure 2"), (3, "failure 3")])
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn why_says_what_holds_a_key_or_how_far_its_event_has_come() {
    let (world, service) = World::with_two_dead(&Fault::default()).await;
    let why = async |key: &str| world.admin.why("steps", key).await.unwrap();
    let [hold] = &why("a").await.holds[..] else { panic!("one hold") };
    assert_eq!(
        (hold.waits_for, hold.behind.value, hold.message.error.as_deref()),
        (Wait::Operator, 2, Some("no a today"))
    );

    let places = async |key| {
        Vec::from_iter(why(key).await.latest.unwrap().whereabouts.into_iter().map(|(_, place)| place))
    };
    eventually!(places("c").await == [Whereabouts::Done; 2]);
    service.stop().await;
    world.publish([Draft::new(&step("c", 4)).unwrap()]).await;
    world.publish([Draft::new(&step("c", 5)).unwrap().delay(std::time::Duration::from_hours(1))]).await;
    assert_eq!(places("c").await, [Whereabouts::Pending; 2]);
    let stopped = why("c").await;
    assert_eq!(
        Vec::from_iter(stopped.stopped.into_iter().map(|each| (each.queue, each.waits_for))),
        [Queue::relay("default"), Queue::group(&world.group)].map(|queue| (queue, Wait::Replica))
    );
    assert_eq!(stopped.delayed.unwrap().events, 1);

    let unknown = world.admin.why("steps", b"\xff\0").await.unwrap();
    assert!(unknown.holds.is_empty() && unknown.latest.is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn erasing_a_key_leaves_its_marks_its_tombstone_and_other_keys() {
    let (world, service) = World::with_two_dead(&Fault::default()).await;
    let records = world.broker.read("steps", |seen| seen.len() >= 9);
    service.stop().await;
    let later = Draft::new(&step("a", 9)).unwrap().delay(std::time::Duration::from_hours(1));
    world.publish([later, Draft::new(&step("a", 4)).unwrap(), Draft::tombstone("steps", "a")]).await;

    let planned = world.admin.dry_run().erase("steps", "a").await.unwrap();
    assert_eq!(world.admin.erase("steps", "a").await.unwrap(), planned);
    assert_eq!((planned.events, planned.delayed_events, planned.stored_messages), (4, 1, 3));
    assert!(planned.out_of_reach[0].contains("broker"));
    let left = world.admin.events(Events::all().key("steps", "a"), 10).await.unwrap();
    assert!(matches!(&left[..], [tombstone] if tombstone.record.value().is_none()));
    assert_eq!(world.count("omnibox.messages WHERE error LIKE '%no a%' OR history LIKE '%no a%'").await, 0);
    assert_eq!((world.stored().await.len(), world.logged().await), (3, 7));
    assert_eq!(world.admin.actions(1).await.unwrap()[0].affected, 8);

    // What the broker still has does not come back, and the key is free.
    world.broker.produce("steps", records.into_iter().map(|(_, raw)| raw)).await;
    world.publish([&step("a", 5)]).await;
    let _service =
        Running::start(world.builder().relay().consume(world.settings(), world.handlers(|_| Ok(())), ()))
            .await;
    eventually!(world.effects().await.contains_key("a"));
    assert_eq!(world.effects().await["a"], [5]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_goes_on_after_the_event_at_its_cursor_is_erased() {
    let world = World::new().await;
    let _relay = world.relay().await;
    world.publish(&[step("b", 1), step("a", 1)]).await;
    world.until_sent().await;
    world.admin.erase("steps", "a").await.unwrap();
    world.publish([&step("b", 2)]).await;
    assert_eq!(world.delivered(3)["b"], [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn discarding_a_long_lane_lets_none_of_it_run() {
    let world = World::new().await;
    world.produce((0..1100).map(|n| step("a", n))).await;
    let service =
        world.consume(world.handlers(|step| if step.n == 0 { Err("no").permanent() } else { Ok(()) })).await;
    eventually!(world.all_stored().await == 1100);
    // Between any two steps, the key is still held by its dead message.
    let (admin, runtime) = (world.admin.clone(), tokio::runtime::Handle::current());
    let watched = world.admin.on_progress(move |_| {
        let first =
            tokio::task::block_in_place(|| runtime.block_on(admin.messages(Messages::all(), 1))).unwrap();
        assert!(first.iter().all(|first| first.state == Dead));
    });
    assert_eq!(
        watched.discard(Messages::all().key("steps", "a").state(Dead).state(Waiting)).await.unwrap(),
        1100
    );
    assert_eq!(service.stats.handled(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn discarding_a_queue_takes_only_its_dead_messages() {
    let world = World::new().await;
    world.produce((0..4).map(|n| step("a", n))).await;
    let _service =
        world.consume(world.handlers(|step| if step.n == 0 { Err("no").permanent() } else { Ok(()) })).await;
    eventually!(world.states().await == [Dead, Waiting, Waiting, Waiting]);
    assert_eq!(world.admin.discard(Queue::group(&world.group)).await.unwrap(), 1);
    eventually!(world.count("effects").await == 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_counts_although_a_worker_has_the_message_in_hand() {
    let (world, gate) = (World::new().await, crate::support::Gate::default());
    let (last_attempt, calls) = (gate.clone(), std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0)));
    let counted = calls.clone();
    let handlers =
        omnibox::Handlers::new().handle(omnibox::On::<crate::support::Step>::event("steps"), move |_, _| {
            let (gate, call) =
                (last_attempt.clone(), counted.fetch_add(1, std::sync::atomic::Ordering::SeqCst));
            async move {
                if call == 2 {
                    gate.pass().await;
                }
                Err("no".into())
            }
        });
    world.produce([step("a", 1)]).await;
    let _service = world.consume(handlers).await;
    eventually!(gate.reached() == 1);
    assert!(world.retry(world.stored().await[0].number).await);
    gate.open();
    eventually!(world.states().await == [Dead]);
    assert_eq!(calls.load(std::sync::atomic::Ordering::SeqCst), 6);
}
