//! Sends a relay's records in batches that each topic takes.
//!
//! A topic's `max.message.bytes` bounds a whole batch, and librdkafka has one batch size for each producer. So a
//! topic that refuses a batch moves on to producers whose batches are a quarter of the size.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use rdkafka::{error::KafkaResult, producer::Producer as _};
use tokio::sync::oneshot;

use super::{
    Kafka,
    key_batches::KeyBatches,
    producer::{Producer, Unsent},
};
use crate::{
    message::Record,
    schema::names,
    transport::{KeyBatch, Load, Report, Reports, Sink},
};

const PROBE_DEADLINE: Duration = Duration::from_secs(3);
const SHRINK_BY: usize = 4;
/// Batches of this size and less hold about one record.
const SMALLEST: usize = 256;

/// The batch size of each topic that has refused a larger one, by its name on the broker.
type Limits = Arc<Mutex<HashMap<String, usize>>>;

/// The size of one producer's batches.
#[derive(Clone)]
pub(super) struct BatchSize {
    pub bytes: usize,
    limits: Limits,
}

impl BatchSize {
    /// After a topic has refused the batch of a record of this size: returns whether its next will be smaller.
    pub(super) fn shrink(&self, topic: &str, record: usize) -> bool {
        // A larger record was alone in its batch.
        if record > self.bytes || self.bytes <= SMALLEST {
            return false;
        }
        let (mut limits, bytes) = (self.limits.lock(), self.bytes / SHRINK_BY);
        if limits.get(topic).is_none_or(|limit| *limit > bytes) {
            tracing::info!(topic, bytes, "a topic has refused a batch as too large, and gets smaller ones");
            limits.insert(topic.into(), bytes);
        }
        true
    }
}

/// The producers of one batch size.
struct Producers {
    singles: Producer,
    key_batches: KeyBatches,
}

pub(super) struct Batches {
    settings: Arc<Kafka>,
    reports: Arc<Reports>,
    /// The user's, which each topic starts with.
    largest: usize,
    limits: Limits,
    /// By batch size.
    producers: Mutex<BTreeMap<usize, Arc<Producers>>>,
}

impl Batches {
    pub(super) fn new(settings: Arc<Kafka>, reports: Arc<Reports>) -> KafkaResult<Self> {
        let native = settings.producer().create_native_config()?;
        let limit = |name| native.get(name).map(|value| value.parse::<usize>().unwrap_or(0));
        let largest = limit("batch.size")?.min(limit("message.max.bytes")?);
        let batches =
            Self { settings, reports, largest, limits: Limits::default(), producers: Mutex::default() };
        batches.of_size(largest).singles.client()?;
        Ok(batches)
    }

    fn size_for(&self, topic: &str) -> usize {
        let limits = self.limits.lock();
        let limit = (!limits.is_empty()).then(|| limits.get(&*self.settings.on_broker(topic))).flatten();
        limit.copied().unwrap_or(self.largest)
    }

    fn of_size(&self, bytes: usize) -> Arc<Producers> {
        self.producers.lock().entry(bytes).or_insert_with(|| Arc::new(self.make(bytes))).clone()
    }

    fn make(&self, bytes: usize) -> Producers {
        let mut config = self.settings.producer();
        config.set("batch.size", bytes.to_string());
        let (size, reports) = (BatchSize { bytes, limits: self.limits.clone() }, self.reports.clone());
        let report = move |ticket, result: Result<i32, Unsent>| {
            let (resend, doubtful) =
                result.as_ref().err().map_or_default(|unsent| (unsent.shrunk, unsent.doubtful));
            reports.add(Report {
                ticket,
                result: result.map(drop).map_err(|unsent| unsent.error),
                resend,
                doubtful,
            });
        };
        Producers {
            key_batches: KeyBatches::new(&self.settings, config.clone(), size.clone(), self.reports.clone()),
            singles: Producer::new(self.settings.clone(), config, Some(size), report),
        }
    }
}

#[async_trait::async_trait]
impl Sink for Batches {
    fn send(&self, records: &mut dyn Iterator<Item = (usize, &Record)>) {
        if self.limits.lock().is_empty() {
            return self.of_size(self.largest).singles.send(records);
        }
        for each @ (_, record) in records {
            self.of_size(self.size_for(&record.topic)).singles.send(&mut std::iter::once(each));
        }
    }

    fn room_for_key_batches(&self, topic: &str) -> Load {
        self.of_size(self.size_for(topic)).key_batches.room()
    }

    fn send_key_batches(&self, key_batches: &[KeyBatch<'_>]) -> Vec<usize> {
        let (mut by_size, mut taken) = (BTreeMap::<_, Vec<_>>::new(), vec![0; key_batches.len()]);
        for (batch, taken) in key_batches.iter().zip(&mut taken) {
            by_size.entry(self.size_for(&batch.records[0].1.topic)).or_default().push((batch, taken));
        }
        by_size.into_iter().for_each(|(size, key_batches)| self.of_size(size).key_batches.send(key_batches));
        taken
    }

    async fn is_reachable(&self, topic: &str) -> bool {
        let Ok(client) = self.of_size(self.largest).singles.client() else { return false };
        let topic = self.settings.on_broker(topic).into_owned();
        // A name that no broker would take is no sign of an outage.
        if names::check_topic(&topic).is_err() {
            return true;
        }
        let (answer, answered) = oneshot::channel();
        let ask = move || answer.send(client.client().fetch_metadata(Some(&topic), PROBE_DEADLINE).is_ok());
        // Not tokio's own threads, which a runtime waits for as it ends.
        thread::Builder::new().name("omnibox-probe".into()).spawn(ask).is_ok() && answered.await == Ok(true)
    }
}
