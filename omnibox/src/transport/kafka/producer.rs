//! Sending records.

use std::{sync::Arc, thread, time::Duration};

use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext, Message as _,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    message::{DeliveryResult, Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext, PurgeConfig},
};
use slab::Slab;
use tokio::sync::oneshot;

use super::{
    Kafka,
    runs::Runs,
    security::{Tokens, oauth_from},
};
use crate::{
    HandlerError, HandlerResult,
    message::Record,
    schema::names,
    transport::{Load, Reports, Run, Sink},
};

const PROBE_DEADLINE: Duration = Duration::from_secs(3);

pub(super) type Client = BaseProducer<Reporter>;

/// Takes each send's ticket, and the partition that has stored it.
#[derive(Clone)]
pub(super) struct Reporter(Arc<dyn Fn(usize, HandlerResult<i32>) + Send + Sync>, Tokens);

impl ClientContext for Reporter {
    oauth_from!(1);
}

impl ProducerContext for Reporter {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: usize) {
        let result = match result {
            // librdkafka infers this success from a later batch's. A broker that had no state for the producer
            // takes that batch whatever became of this one.
            Ok(message) if message.offset() < 0 => {
                Err(HandlerError::transient("the broker did not confirm that it has stored the record"))
            }
            Ok(message) => Ok(message.partition()),
            Err((error, _)) => Err(blame(error.clone())),
        };
        self.0(ticket, result);
    }
}

/// Timeouts, purges, missing rights and unknown topics are final for librdkafka, but no fault of the record.
fn blame(error: KafkaError) -> HandlerError {
    match error.rdkafka_error_code() {
        Some(
            Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidMessageSize
            | Code::InvalidMessage
            | Code::InvalidRecord
            | Code::InvalidTopic,
        ) => HandlerError::permanent(error),
        _ => HandlerError::transient(error),
    }
}

/// A producer that is made when first needed, and again after a fatal error.
pub(super) struct Producer {
    pub settings: Arc<Kafka>,
    config: ClientConfig,
    reporter: Reporter,
    client: Mutex<Option<Arc<Client>>>,
}

impl Producer {
    pub(super) fn new(
        settings: Arc<Kafka>,
        config: ClientConfig,
        report: impl Fn(usize, HandlerResult<i32>) + Send + Sync + 'static,
    ) -> Self {
        let reporter = Reporter(Arc::new(report), settings.tokens.clone());
        Self { settings, config, reporter, client: Mutex::default() }
    }

    /// The client as it is, even after a fatal error.
    pub(super) fn running(&self) -> Option<Arc<Client>> {
        self.client.lock().clone()
    }

    pub(super) fn client(&self) -> KafkaResult<Arc<Client>> {
        let mut slot = self.client.lock();
        if let Some(client) = slot.as_ref().filter(|client| client.client().fatal_error().is_none()) {
            return Ok(client.clone());
        }
        let client = Arc::new(self.config.create_with_context::<_, BaseProducer<_>>(self.reporter.clone())?);
        // This thread is the last owner, because dropping a client blocks.
        let polled = client.clone();
        let poll = move || {
            while Arc::strong_count(&polled) > 1 {
                polled.poll(Duration::from_millis(500));
            }
        };
        let spawned = thread::Builder::new().name("omnibox-producer".into()).spawn(poll);
        spawned.map_err(|error| KafkaError::ClientCreation(error.to_string()))?;
        Ok(slot.insert(client).clone())
    }

    fn send(&self, records: &mut dyn Iterator<Item = (usize, &Record)>) {
        let client = self.client();
        for (ticket, record) in records {
            let sent = client.as_ref().map_err(|error| blame(error.clone()));
            let written = self.settings.format.write(record);
            if let Err(error) = sent.and_then(|client| self.enqueue(client, ticket, &written)) {
                self.reporter.0(ticket, Err(error));
            }
        }
    }

    /// Takes a record that is in the format of the settings.
    pub(super) fn enqueue(&self, client: &Client, ticket: usize, record: &Record) -> HandlerResult {
        let topic = self.settings.on_broker(&record.topic);
        names::check_topic(&topic).map_err(HandlerError::permanent)?;
        let headers =
            record.headers.iter().fold(OwnedHeaders::new_with_capacity(8), |headers, (name, value)| {
                headers.insert(Header { key: &String::from_utf8_lossy(name), value })
            });
        // No timestamp is set, so it is the time of sending, which retention goes by.
        let mut outgoing = BaseRecord::with_opaque_to(&topic, ticket).headers(headers);
        (outgoing.key, outgoing.payload) = (record.key.as_deref(), record.value.as_deref());
        client.send(outgoing).map_err(|(error, _)| blame(error))
    }

    /// Drops what has not left.
    pub(super) fn close(&self) {
        if let Some(client) = self.client.lock().take() {
            client.purge(PurgeConfig::default().queue().inflight().non_blocking());
        }
    }
}

impl Drop for Producer {
    /// A relay that has lost its lease must not go on sending.
    fn drop(&mut self) {
        self.close();
    }
}

/// Sends in batches.
pub(super) struct Pipelined(Producer, Arc<Runs>);

impl Pipelined {
    pub(super) fn new(settings: Arc<Kafka>, reports: Arc<Reports>) -> KafkaResult<Self> {
        let (runs, config) = (Runs::new(settings.clone(), reports.clone())?, settings.producer());
        let producer =
            Producer::new(settings, config, move |ticket, result| reports.push(ticket, result.map(drop)));
        producer.client().map(|_| Self(producer, runs))
    }
}

#[async_trait::async_trait]
impl Sink for Pipelined {
    fn send(&self, records: &mut dyn Iterator<Item = (usize, &Record)>) {
        self.0.send(records);
    }

    fn room_for_runs(&self) -> Load {
        self.1.room()
    }

    fn send_runs(&self, runs: &[Run<'_>]) -> Vec<usize> {
        self.1.send(runs)
    }

    async fn is_reachable(&self, topic: &str) -> bool {
        let Ok(client) = self.0.client() else { return false };
        let topic = self.0.settings.on_broker(topic).into_owned();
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

/// Sends each record in a batch of its own. The broker's size limit is per batch.
pub(super) struct Alone {
    producer: Producer,
    waiting: Arc<Mutex<Slab<oneshot::Sender<HandlerResult>>>>,
}

impl Alone {
    pub(super) fn new(settings: Arc<Kafka>) -> Self {
        let waiting = Arc::<Mutex<Slab<oneshot::Sender<_>>>>::default();
        let reported = waiting.clone();
        let report = move |ticket, result: HandlerResult<i32>| {
            if let Some(sender) = reported.lock().try_remove(ticket) {
                let _ = sender.send(result.map(drop));
            }
        };
        let mut config = settings.producer();
        config.set("batch.num.messages", "1").set("linger.ms", "0");
        Self { producer: Producer::new(settings, config, report), waiting }
    }

    pub(super) async fn send(&self, record: &Record) -> HandlerResult {
        let (sender, result) = oneshot::channel();
        let ticket = self.waiting.lock().insert(sender);
        self.producer.send(&mut std::iter::once((ticket, record)));
        result.await.map_err(HandlerError::transient)?
    }
}
