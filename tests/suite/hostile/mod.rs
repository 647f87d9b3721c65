//! Handlers that misbehave, records from careless producers, and more load than fits in memory.
#![allow(clippy::duplicate_mod)]

mod batches;
mod crashes;
mod deadlocks;
mod resending;
mod work;

use omnibox::{Group, Handlers, Record, Transport};

use crate::support::{MemoryQueue, Running, Step, TestDriver, World};

crate::support::on_each_store! {
    mod handlers;
    mod life_cycle;
    mod load;
    mod records;
    mod scale;
    mod trouble;
}

/// The same step has the same id.
fn record(step: &Step, event_type: &str) -> Record {
    let record = Record::new("steps", serde_json::to_vec(step).unwrap()).with_key(&*step.key);
    record.with_id(format!("{}-{}", step.key, step.n)).with_event_type(event_type, 1)
}

impl<DB: TestDriver> World<DB> {
    /// Counts steps as committed, and puts them in a queue, which needs no time to join and drops nothing.
    async fn queue(
        &self,
        steps: impl IntoIterator<Item = Step>,
        wrap: impl Fn(&Step) -> Record,
    ) -> MemoryQueue {
        let (queue, steps) = (MemoryQueue::default(), Vec::from_iter(steps));
        steps.iter().for_each(|step| queue.push(wrap(step)));
        self.expect(steps).await;
        queue
    }

    async fn consume_from(
        &self,
        source: impl omnibox::transport::Source,
        group: Group,
        handlers: Handlers<(), DB>,
    ) -> Running {
        Running::start(self.builder().consume_from(Transport::from_source(source), group, handlers, ())).await
    }
}
