//! Reads topic `steps` in the background. The mock cluster keeps only 5 MiB of a partition, so a long run
//! needs its tap from the start.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer as _},
};

use super::{Broker, PATIENCE, Step, step};

pub(crate) struct Tap {
    consumer: Arc<BaseConsumer>,
    topic: String,
    partitions: i32,
    read: Arc<Mutex<Read>>,
}

#[derive(Default)]
struct Read {
    /// Each with the latest timestamp of its partition so far, which orders the records of a key that has moved.
    steps: Vec<(i64, Step)>,
    distinct: HashSet<(String, i64)>,
    /// By partition: the next offset, and the latest timestamp.
    reached: HashMap<i32, (i64, i64)>,
    /// By partition and key.
    last: HashMap<(i32, String), i64>,
}

impl Tap {
    pub(crate) fn on(broker: &Broker) -> Self {
        let (consumer, partitions) = broker.consumer("steps", "tap");
        let mut tap = Self {
            consumer: consumer.into(),
            topic: broker.on_broker("steps"),
            partitions: 0,
            read: Arc::default(),
        };
        tap.follow(partitions.count() as i32);
        let (consumer, read) = (tap.consumer.clone(), tap.read.clone());
        thread::spawn(move || {
            while Arc::strong_count(&read) > 1 {
                let Some(Ok(record)) = consumer.poll(Duration::from_millis(100)) else { continue };
                let found = serde_json::from_slice(record.payload().unwrap_or_default());
                let found = found.unwrap_or_else(|_| step("unreadable", record.offset()));
                let Read { steps, distinct, reached, last } = &mut *read.lock().unwrap();
                let (next, time) = reached.entry(record.partition()).or_default();
                (*next, *time) =
                    (record.offset() + 1, record.timestamp().to_millis().unwrap_or(0).max(*time));
                distinct.insert((found.key.clone(), found.n));
                last.insert((record.partition(), found.key.clone()), found.n);
                steps.push((*time, found));
            }
        });
        tap
    }

    /// Says how many partitions the topic has now.
    pub(crate) fn follow(&mut self, partitions: i32) {
        let mut added = TopicPartitionList::new();
        for number in std::mem::replace(&mut self.partitions, partitions)..partitions {
            added.add_partition_offset(&self.topic, number, Offset::Beginning).unwrap();
        }
        self.consumer.incremental_assign(&added).unwrap();
    }

    /// How many different steps have come so far.
    pub(crate) fn distinct(&self) -> usize {
        self.read.lock().unwrap().distinct.len()
    }

    /// Every record that the broker has taken so far, repeats included.
    pub(crate) fn to_the_end(&self) -> Vec<Step> {
        let began = Instant::now();
        for number in 0..self.partitions {
            let read = || self.read.lock().unwrap().reached.get(&number).map_or(0, |(next, _)| *next);
            while !self
                .consumer
                .fetch_watermarks(&self.topic, number, PATIENCE)
                .is_ok_and(|(_, end)| read() >= end)
            {
                assert!(began.elapsed() < PATIENCE, "partition {number} was not read to its end");
                thread::sleep(Duration::from_millis(20));
            }
        }
        let mut steps = self.read.lock().unwrap().steps.clone();
        steps.sort_by_key(|(time, _)| *time);
        steps.into_iter().map(|(_, step)| step).collect()
    }

    /// How many keys' last committed step a compaction of what has been read would drop.
    pub(crate) fn stale_keys(&self, committed: &[Step]) -> usize {
        let read = self.read.lock().unwrap();
        let kept = HashSet::<_>::from_iter(read.last.iter().map(|((_, key), n)| (key, *n)));
        let latest = HashMap::<_, _>::from_iter(committed.iter().map(|step| (&step.key, step.n)));
        latest.into_iter().filter(|latest| !kept.contains(latest)).count()
    }
}
