//! Pipeline steps, the circuit breaker and dead letters.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use omnibox::{
    Draft, HandlerResult, Outcome, Relay, ResultExt as _,
    admin::MessageState::*,
    async_trait,
    pipeline::{CircuitBreaker, DeadLetters, Next, Work},
};
use rdkafka::types::RDKafkaRespErr::{
    RD_KAFKA_RESP_ERR_NO_ERROR, RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
};

use super::World;
use crate::support::{Fault, Running, eventually, keyed, quick_retry, step};

type Log = Arc<Mutex<Vec<String>>>;

/// Notes what passes, and turns every failure into `Ok`.
struct Lenient(&'static str, Log);

#[async_trait]
impl omnibox::pipeline::Step for Lenient {
    async fn around(&self, work: &Work<'_>, next: Next<'_>) -> HandlerResult {
        let key = str::from_utf8(work.records()[0].key().unwrap())?;
        if key == "dropped" {
            return Ok(());
        }
        let outcome = Outcome::of(&next.run().await);
        self.1.lock().unwrap().push(format!("{} {key} {outcome:?}", self.0));
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn steps_nest_around_a_handler_and_cannot_commit_half_of_its_work() {
    let (world, log) = (World::new().await, Log::default());
    world.produce([step("a", 1), step("a", 2), step("a", 3), step("dropped", 1)]).await;
    let handlers = world.handlers(|step| match step.n {
        1 => Ok(()),
        2 => Err("no").permanent(),
        _ => std::panic::resume_unwind(Box::new("oh no")),
    });
    let group = world.settings().step(Lenient("outer", log.clone())).step(Lenient("inner", log.clone()));
    let service = Running::start(world.builder().consume(group, handlers, ())).await;
    eventually!((service.stats.handled(), service.stats.skipped()) == (1, 3));
    assert_eq!(world.effects().await, keyed([step("a", 1)]));
    let expected = [
        "inner a Done",
        "outer a Done",
        "inner a Permanent",
        "outer a Done",
        "inner a Failed",
        "outer a Done",
    ];
    assert_eq!(*log.lock().unwrap(), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn steps_run_around_each_send_of_a_relay() {
    let (world, log) = (World::new().await, Log::default());
    world.publish([&step("dropped", 1), &step("a", 1), &step("a", 2)]).await;
    let relay =
        Running::start(world.builder().relay_with(Relay::default().step(Lenient("sent", log.clone())))).await;
    eventually!(relay.stats.relayed() == 3);
    assert_eq!(world.delivered(2), keyed([step("a", 1), step("a", 2)]));
    assert_eq!(*log.lock().unwrap(), ["sent a Done"; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_breaker_calls_nothing_and_spends_nothing_until_a_trial_succeeds() {
    let (world, fault, calls) = (World::new().await, Fault::default(), Arc::new(Mutex::new(0)));
    let (broken, count) = (fault.clone(), calls.clone());
    let handlers = world.handlers(move |_| {
        *count.lock().unwrap() += 1;
        Ok(broken.check()?)
    });
    world.produce((0..5).map(|key| step(key, 1))).await;
    let group = || world.settings().concurrency(1).retry(quick_retry(1000));
    let resting = group().step(CircuitBreaker::new(3, Duration::from_hours(1)));
    let service = Running::start(world.builder().consume(resting, handlers.clone(), ())).await;
    eventually!(service.stats.failures() > 50);
    service.stop().await;
    assert_eq!(world.number("sum(attempts) FROM omnibox.messages").await, 3);
    assert_eq!(*calls.lock().unwrap(), 3);

    let trying = group().step(CircuitBreaker::new(3, Duration::from_millis(200)));
    let service = Running::start(world.builder().consume(trying, handlers, ())).await;
    eventually!(*calls.lock().unwrap() > 7);
    fault.mend();
    eventually!(service.stats.handled() == 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_letter_outlasts_an_outage_of_its_topic_and_a_restart() {
    let world = World::mocked().await;
    world.broker.create_topic("dead", 1).await;
    world.broker.mock().topic_error("dead", RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED).unwrap();
    // One fails in its handler, and one before any step could see it.
    let records = [step("a", 1).raw(), step("b", 1).raw().header("schema_version", "?")];
    world.broker.produce("steps", records.clone()).await;
    let service = || {
        let group = world.settings().step(DeadLetters::new(world.broker.kafka(), "dead"));
        Running::start(world.builder().consume(group, world.handlers(|_| Err("refused").permanent()), ()))
    };
    let first = service().await;
    eventually!(world.count("omnibox.messages WHERE failures > 1").await == 2);
    assert_eq!(world.states().await, [Waiting, Waiting]);
    first.stop().await;

    world.broker.mock().topic_error("dead", RD_KAFKA_RESP_ERR_NO_ERROR).unwrap();
    let second = service().await;
    eventually!(world.states().await == [Dead, Dead]);
    assert_eq!(second.stats.failures(), 0, "the handler did not run again");
    let letters = world.broker.read("dead", |seen| seen.len() >= 2);
    for (record, reason) in records.iter().zip(["refused", "its schema_version header names no version"]) {
        let (_, letter) = letters.iter().find(|(_, letter)| letter.key == record.key).unwrap();
        assert!(letter.value == record.value && letter.headers.starts_with(&record.headers));
        assert_eq!(
            ["dead_topic", "dead_queue", "dead_reason"].map(|name| letter.text(name).unwrap()),
            ["steps", "group", reason]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_too_large_to_send_leaves_a_dead_letter_without_its_value() {
    let world = World::new().await;
    let small = world.broker.kafka().set("message.max.bytes", "2000");
    world.broker.create_topic("dead", 1).await;
    world.publish([Draft::json("steps", "big", 1, &"x".repeat(5000)).unwrap()]).await;
    let relay = Relay::default().step(DeadLetters::new(small.clone(), "dead"));
    let _relay = Running::start(omnibox::Omnibox::builder(world.pool.clone(), small).relay_with(relay)).await;
    let (_, letter) = world.broker.read("dead", |seen| !seen.is_empty()).remove(0);
    assert_eq!((letter.text("dead_value_omitted"), letter.text("event_type")), (Some("true"), Some("big")));
    eventually!(world.unsent().await[0].state == Dead);
    assert_eq!(world.unsent().await[0].record().value().unwrap().len(), 5002);
}
