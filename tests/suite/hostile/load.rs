//! More than the buffer holds, with some of it slow or failing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::StreamExt as _;
use omnibox::{
    HandlerResult, Handlers, On, Record, ResultExt as _, async_trait,
    transport::{Records, Source},
};

use super::{Db, World};
use crate::{
    hostile::record,
    support::{Fault, Gate, Step, TestDriver as _, eventually, step},
};

/// How many records of [`heavy`]'s size fill a group's buffer.
const BUFFER: i64 = 256;

fn heavy(step: &Step, event_type: &str) -> Record {
    record(step, event_type).with_header("padding", vec![b'x'; 128 << 10])
}

/// Makes its records as they are asked for, and counts those that the group holds.
#[derive(Clone, Default)]
struct Backlog {
    held: Arc<AtomicI64>,
    most_held: Arc<AtomicI64>,
}

impl Backlog {
    /// How many of its records fill the buffer.
    const BUFFER: i64 = 2000;

    fn steps() -> impl Iterator<Item = Step> {
        (0..10 * Self::BUFFER).map(|n| step(n % 1000, n))
    }
}

#[async_trait]
impl Source for Backlog {
    type Receipt = ();

    async fn subscribe(&self, _: &str, _: &[String]) -> HandlerResult<Records<()>> {
        let Self { held, most_held } = self.clone();
        let records = futures_util::stream::iter(Self::steps()).map(move |step| {
            most_held.fetch_max(held.fetch_add(1, SeqCst) + 1, SeqCst);
            Ok((record(&step, "step").with_header("padding", vec![b'x'; 16 << 10]), ()))
        });
        Ok(records.chain(futures_util::stream::pending()).boxed())
    }

    async fn acknowledge(&self, receipts: Vec<()>) -> HandlerResult {
        self.held.fetch_sub(receipts.len() as i64, SeqCst);
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_of_ten_buffers_is_read_only_as_fast_as_it_is_handled() {
    let (world, backlog, gate) = (World::new().await, Backlog::default(), Gate::default());
    world.expect(Backlog::steps()).await;
    let passage = gate.clone();
    let handlers = Handlers::new().handle_batch(On::<Step>::event("steps"), move |steps, tx, _| {
        let gate = passage.clone();
        Box::pin(async move {
            gate.pass().await;
            let rows = Vec::from_iter(steps.iter().map(|step| format!("('{}', {})", step.key, step.n)));
            Ok(Db::execute(tx, format!("INSERT INTO effects (key, n) VALUES {}", rows.join(","))).await?)
        })
    });
    let _service = world.consume_from(backlog.clone(), world.settings(), handlers).await;
    eventually!(backlog.held.load(SeqCst) > Backlog::BUFFER);
    gate.open();
    world.check_effects().await;
    // Beside the buffer there are the records on their way in, and the acknowledgements on their way out.
    let most_held = backlog.most_held.load(SeqCst);
    assert!(most_held < 4 * Backlog::BUFFER, "{most_held}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_key_that_fills_the_buffer_is_stored_and_other_keys_pass_it() {
    let (world, fault) = (World::new().await, Fault::default());
    let steps = (0..2 * BUFFER).map(|n| step("slow", n)).chain((0..20).map(|key| step(key, 0)));
    let queue = world.queue(steps, |step| heavy(step, "step")).await;
    let slowness = fault.clone();
    let handlers = Handlers::new().handle_in_transaction(On::<Step>::event("steps"), move |step, tx, _| {
        let slow = step.key == "slow" && slowness.check().is_err();
        Box::pin(async move {
            if slow {
                tokio::time::sleep(Duration::from_millis(400)).await;
            }
            Ok(step.apply(tx).await?)
        })
    });
    let _service = world.consume_from(queue, world.settings(), handlers).await;
    eventually!(world.count("effects WHERE key <> 'slow'").await == 20);
    assert!(world.count("effects WHERE key = 'slow'").await < BUFFER / 2);
    fault.mend();
    world.check_effects().await;
}

/// Runs `count` steps of a type whose downstream is out, each beside a healthy one, until the healthy ones are
/// applied. Returns how many were stored by then. All must be applied once the downstream is back.
async fn beside_an_outage(count: i64, wrap: fn(&Step, &str) -> Record) -> i64 {
    let (world, fault) = (World::new().await, Fault::default());
    let steps = (0..count).flat_map(|n| [step(format!("out {}", n / 2), n), step(n % 50, n)]);
    let queue = world
        .queue(steps, |step| wrap(step, if step.key.starts_with("out") { "call" } else { "step" }))
        .await;
    let downstream = fault.clone();
    let calling = On::<Step>::any_version("steps", "call");
    let handlers = world.handlers(|_| Ok(())).handle_in_transaction(calling, move |step, tx, _| {
        let answer = downstream.check().transient();
        Box::pin(async move { answer.and(Ok(step.apply(tx).await?)) })
    });
    let began = std::time::Instant::now();
    let service = world.consume_from(queue, world.settings(), handlers).await;
    eventually!(service.stats.handled() == count as u64);
    let (stored, failures) = (world.all_stored().await, service.stats.failures());
    // Those that began the outage, then 20 stored ones and one new one a second.
    assert!(failures < 150 + 22 * began.elapsed().as_secs(), "{failures} calls");
    assert_eq!(world.count("omnibox.messages WHERE attempts > 0").await, 0);
    fault.mend();
    world.check_effects().await;
    stored
}

#[tokio::test(flavor = "multi_thread")]
async fn a_healthy_type_does_not_end_the_outage_of_another() {
    let stored = beside_an_outage(600, record).await;
    assert!(stored < 300, "{stored} were stored");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_that_fills_the_buffer_is_stored_without_calls_so_that_a_healthy_type_flows() {
    assert!(beside_an_outage(2 * BUFFER, heavy).await >= BUFFER);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_of_everything_leaves_the_backlog_with_its_source() {
    let (world, backlog) = (World::new().await, Backlog::default());
    let service = world
        .consume_from(backlog.clone(), world.settings(), world.handlers(|_| Err("out").transient()))
        .await;
    eventually!(backlog.held.load(SeqCst) > Backlog::BUFFER && service.stats.failures() > 100);
    let (stored, most_held) = (world.all_stored().await, backlog.most_held.load(SeqCst));
    assert!(stored < 1000 && most_held < 2 * Backlog::BUFFER, "{stored} stored, {most_held} held");
}
