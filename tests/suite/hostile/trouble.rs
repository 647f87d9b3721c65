//! Healthy keys beside a handler, a tenant, a key or a topic in trouble. `bench/run load` times the same.

use std::time::Duration;

use omnibox::{
    Draft, Event, HandlerResult, Handlers, Omnibox, On, Record, Relay, ResultExt as _, Transport,
    admin::Slowdown, async_trait, transport::Publisher,
};

use super::{Db, World};
use crate::{
    hostile::record,
    support::{Fault, MemoryQueue, Running, Step, TestDriver as _, Verdict, eventually, step},
};

fn padded(step: &Step, event_type: &str) -> Record {
    record(step, event_type).with_header("padding", vec![b'x'; 64 << 10])
}

/// Three buffers of messages that cannot run come before the five that can.
fn behind_an_outage() -> impl Iterator<Item = Step> {
    (0..1500).map(|n| step(format!("out {n}"), n)).chain((0..5).map(|n| step(n, n)))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_that_has_not_run_yet_is_found_behind_anothers_outage() {
    let (world, fault) = (World::new().await, Fault::default());
    let queue = world
        .queue(behind_an_outage(), |step| {
            padded(step, if step.key.starts_with("out") { "call" } else { "step" })
        })
        .await;
    let downstream = fault.clone();
    let handlers = world.handlers(|_| Ok(())).handle_in_transaction(
        On::<Step>::any_version("steps", "call"),
        move |step, tx, _| {
            let answer = downstream.check().transient();
            Box::pin(async move { answer.and(Ok(step.apply(tx).await?)) })
        },
    );
    let service = world.consume_from(queue, world.settings(), handlers).await;
    eventually!(service.stats.handled() == 5);
    eventually!(matches!(world.slowdowns().await[..], [Slowdown::Outage { tenant: None, .. }]));
    fault.mend();
    world.check_effects().await;
    eventually!(world.slowdowns().await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn one_tenants_outage_leaves_the_others_in_the_same_handler() {
    let (world, fault) = (World::new().await, Fault::default());
    let tenant = |step: &Step| if step.key.starts_with("out") { "north" } else { "south" };
    let queue = world
        .queue(behind_an_outage(), |step| padded(step, "step").with_header("tenant_id", tenant(step)))
        .await;
    let downstream = fault.clone();
    let handlers = world
        .handlers(move |step| if tenant(step) == "north" { downstream.check().transient() } else { Ok(()) });
    let service = world.consume_from(queue, world.settings(), handlers).await;
    eventually!(service.stats.handled() == 5);
    eventually!(
        matches!(&world.slowdowns().await[..], [Slowdown::Outage { tenant: Some(tenant), .. }] if tenant == "north")
    );
    assert!(service.stats.failures() < 1000, "{:?}", service.stats);
    assert_eq!(world.admin.why("steps", "out 1499").await.unwrap().slowdowns.len(), 1);
    let findings = world.admin.doctor(None, None).await.unwrap();
    assert!(findings.iter().any(|finding| finding.problem.contains(r#"for tenant "north""#)), "{findings:?}");
    fault.mend();
    world.check_effects().await;
}

async fn apply_all(steps: &[Event<Step>], tx: &mut sqlx::Transaction<'_, Db>) -> HandlerResult {
    let rows = Vec::from_iter(steps.iter().map(|step| format!("('{}', {})", step.key, step.n)));
    Ok(Db::execute(tx, format!("INSERT INTO effects (key, n) VALUES {}", rows.join(","))).await?)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_key_in_a_batch_handler_is_stored_and_other_keys_pass_it() {
    let (world, fault) = (World::new().await, Fault::default());
    let steps = (0..1500).map(|n| step("slow", n)).chain([step("healthy", 0)]);
    let (queue, slowness) = (world.queue(steps, |step| padded(step, "step")).await, fault.clone());
    let small = On::<Step>::event("steps").policy(omnibox::HandlerPolicy::new().batch_size(10));
    let handlers = Handlers::new().handle_batch(small, move |steps, tx, _| {
        let is_slow = steps[0].key == "slow" && slowness.check().is_err();
        Box::pin(async move {
            tokio::time::sleep(Duration::from_millis(if is_slow { 500 } else { 0 })).await;
            apply_all(&steps, tx).await
        })
    });
    let _service = world.consume_from(queue, world.settings(), handlers).await;
    eventually!(world.effects().await.contains_key("healthy"));
    assert!(world.count("effects").await < 500);
    fault.mend();
    world.check_effects().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_whose_batch_has_failed_catches_up_in_batches() {
    let (world, sizes) = (World::new().await, std::sync::Arc::<std::sync::Mutex<Vec<usize>>>::default());
    let (queue, seen) =
        (world.queue((0..3000).map(|n| step("busy", n)), |step| record(step, "step")).await, sizes.clone());
    let handlers = Handlers::new().handle_batch(On::<Step>::event("steps"), move |steps, tx, _| {
        seen.lock().unwrap().push(steps.len());
        Box::pin(async move {
            if steps[0].n == 0 && steps[0].attempt() == 1 {
                Err("once".into())
            } else {
                apply_all(&steps, tx).await
            }
        })
    });
    let _service = world.consume_from(queue, world.settings(), handlers).await;
    world.check_effects().await;
    assert!(sizes.lock().unwrap().len() < 100, "{sizes:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_key_on_the_local_transport_lets_others_pass() {
    let (world, fault) = (World::new().await, Fault::default());
    let padded = |n| serde_json::json!({ "key": "slow", "n": n, "padding": "x".repeat(50_000) });
    let slow = |n| Draft::json("steps", "step", 1, &padded(n)).unwrap().key("slow");
    world.publish((0..300).map(slow).chain([Draft::new(&step("healthy", 0)).unwrap()])).await;
    let (slowness, passed) = (fault.clone(), Fault::default());
    let noted = passed.clone();
    let handlers = Handlers::new().handle(On::<Step>::event("steps"), move |step, _| {
        let pause = if step.key == "healthy" {
            noted.mend();
            0
        } else {
            slowness.check().map_or(100, |()| 0)
        };
        async move {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            Ok(())
        }
    });
    let service =
        Running::start(Omnibox::builder(world.pool.clone(), Transport::local()).consume("g", handlers, ()))
            .await;
    eventually!(passed.check().is_ok());
    assert!(service.stats.handled() < 100, "{:?}", service.stats);
    fault.mend();
    eventually!(service.stats.handled() == 301);
}

/// Until it is mended, it fails the events of topic `steps`, or lets them hang.
#[derive(Clone)]
struct Partly {
    fault: Fault,
    hangs: bool,
    sent: MemoryQueue,
}

#[async_trait]
impl Publisher for Partly {
    async fn publish(&self, record: &Record) -> HandlerResult {
        if record.topic() == "steps" {
            eventually!(!self.hangs || self.fault.check().is_ok());
            self.fault.check().transient()?;
        }
        self.sent.publish(record).await
    }
}

async fn a_publisher_is_out_for_one_topic(hangs: bool) {
    let (world, publisher) =
        (World::new().await, Partly { fault: Fault::default(), hangs, sent: MemoryQueue::default() });
    let relay =
        Running::start(world.builder().relay_with(Relay::default().publisher(publisher.clone()))).await;
    let steps = Vec::from_iter((0..3000).map(|n| step(n % 1000, n)));
    for (round, steps) in (1..).zip(steps.chunks(1000)) {
        let healthy = Draft::json("healthy", "t", 1, &round).unwrap();
        let padded = |step| Draft::new(step).unwrap().header("padding", "x".repeat(8000));
        world.publish([healthy].into_iter().chain(steps.iter().map(padded))).await;
        eventually!(relay.stats.relayed() == round);
    }
    eventually!(
        matches!(&world.slowdowns().await[..], [Slowdown::Topic { topic, events: 1500.., .. }, ..] if topic == "steps")
    );

    publisher.fault.mend();
    eventually!(publisher.sent.records().len() >= 3003);
    world.until_sent().await;
    let sent = publisher.sent.records();
    let sent =
        Vec::from_iter(sent.iter().filter_map(|record| serde_json::from_slice(record.value().unwrap()).ok()));
    assert_eq!(Verdict::of(&steps, Some(&sent), None).sound().delivered.unwrap().repeated, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publisher_that_fails_for_one_topic_carries_the_others() {
    a_publisher_is_out_for_one_topic(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn so_does_one_that_hangs_for_it() {
    a_publisher_is_out_for_one_topic(true).await;
}
