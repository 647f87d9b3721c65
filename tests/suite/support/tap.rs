//! Reads topic `steps` in the background. The mock cluster keeps only 5 MiB of a partition, so a long run
//! needs its tap from the start.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    Message as _, TopicPartitionList,
    consumer::{BaseConsumer, Consumer as _},
};

use super::{Broker, PATIENCE, Step, step};

pub(crate) struct Tap {
    consumer: Arc<BaseConsumer>,
    partitions: TopicPartitionList,
    read: Arc<Mutex<Read>>,
}

#[derive(Default)]
struct Read {
    steps: Vec<Step>,
    distinct: HashSet<(String, i64)>,
    next_offsets: HashMap<i32, i64>,
}

impl Tap {
    pub(crate) fn on(broker: &Broker) -> Self {
        let (consumer, partitions) = broker.consumer("steps", "tap");
        consumer.assign(&partitions).unwrap();
        let tap = Self { consumer: consumer.into(), partitions, read: Arc::default() };
        let (consumer, read) = (tap.consumer.clone(), tap.read.clone());
        thread::spawn(move || {
            while Arc::strong_count(&read) > 1 {
                let Some(Ok(record)) = consumer.poll(Duration::from_millis(100)) else { continue };
                let found = serde_json::from_slice(record.payload().unwrap_or_default());
                let found = found.unwrap_or_else(|_| step("unreadable", record.offset()));
                let mut read = read.lock().unwrap();
                read.next_offsets.insert(record.partition(), record.offset() + 1);
                read.distinct.insert((found.key.clone(), found.n));
                read.steps.push(found);
            }
        });
        tap
    }

    /// How many different steps have come so far.
    pub(crate) fn distinct(&self) -> usize {
        self.read.lock().unwrap().distinct.len()
    }

    /// Every record that the broker has taken so far, repeats included.
    pub(crate) fn to_the_end(&self) -> Vec<Step> {
        let began = Instant::now();
        for partition in self.partitions.elements() {
            let (topic, number) = (partition.topic(), partition.partition());
            let read = || self.read.lock().unwrap().next_offsets.get(&number).copied().unwrap_or(0);
            while !self.consumer.fetch_watermarks(topic, number, PATIENCE).is_ok_and(|(_, end)| read() >= end)
            {
                assert!(began.elapsed() < PATIENCE, "partition {number} was not read to its end");
                thread::sleep(Duration::from_millis(20));
            }
        }
        self.read.lock().unwrap().steps.clone()
    }
}
