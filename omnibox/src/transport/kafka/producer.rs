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
    security::{Tokens, oauth_from},
};
use crate::{
    HandlerError, HandlerResult,
    message::Record,
    schema::names,
    transport::{Reports, Sink},
};

const PROBE_DEADLINE: Duration = Duration::from_secs(3);

/// Takes each send's result, with its ticket.
#[derive(Clone)]
struct Reporter(Arc<dyn Fn(usize, HandlerResult) + Send + Sync>, Tokens);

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
            Ok(_) => Ok(()),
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
struct Producer {
    settings: Arc<Kafka>,
    config: ClientConfig,
    reporter: Reporter,
    client: Mutex<Option<Arc<BaseProducer<Reporter>>>>,
}

impl Producer {
    fn client(&self) -> KafkaResult<Arc<BaseProducer<Reporter>>> {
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
            if let Err(error) = sent.and_then(|client| self.enqueue(client, ticket, record)) {
                self.reporter.0(ticket, Err(error));
            }
        }
    }

    fn enqueue(&self, client: &BaseProducer<Reporter>, ticket: usize, record: &Record) -> HandlerResult {
        let topic = self.settings.on_broker(&record.topic);
        names::check_topic(&topic).map_err(HandlerError::permanent)?;
        let record = self.settings.format.write(record);
        let headers =
            record.headers.iter().fold(OwnedHeaders::new_with_capacity(8), |headers, (name, value)| {
                headers.insert(Header { key: &String::from_utf8_lossy(name), value })
            });
        // No timestamp is set, so it is the time of sending, which retention goes by.
        let mut outgoing = BaseRecord::with_opaque_to(&topic, ticket).headers(headers);
        (outgoing.key, outgoing.payload) = (record.key.as_deref(), record.value.as_deref());
        client.send(outgoing).map_err(|(error, _)| blame(error))
    }
}

impl Drop for Producer {
    /// A relay that has lost its lease must not go on sending.
    fn drop(&mut self) {
        if let Some(client) = self.client.get_mut() {
            client.purge(PurgeConfig::default().queue().inflight().non_blocking());
        }
    }
}

/// Sends in batches.
pub(super) struct Pipelined(Producer);

impl Pipelined {
    pub(super) fn new(settings: Arc<Kafka>, reports: Arc<Reports>) -> KafkaResult<Self> {
        let reporter =
            Reporter(Arc::new(move |ticket, result| reports.push(ticket, result)), settings.tokens.clone());
        let producer = Producer { config: settings.producer(), settings, reporter, client: Mutex::default() };
        producer.client().map(|_| Self(producer))
    }
}

#[async_trait::async_trait]
impl Sink for Pipelined {
    fn send(&self, records: &mut dyn Iterator<Item = (usize, &Record)>) {
        self.0.send(records);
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
        let report = move |ticket, result| {
            if let Some(sender) = reported.lock().try_remove(ticket) {
                let _ = sender.send(result);
            }
        };
        let reporter = Reporter(Arc::new(report), settings.tokens.clone());
        let mut config = settings.producer();
        config.set("batch.num.messages", "1").set("linger.ms", "0");
        Self { producer: Producer { settings, config, reporter, client: Mutex::default() }, waiting }
    }

    pub(super) async fn send(&self, record: &Record) -> HandlerResult {
        let (sender, result) = oneshot::channel();
        let ticket = self.waiting.lock().insert(sender);
        self.producer.send(&mut std::iter::once((ticket, record)));
        result.await.map_err(HandlerError::transient)?
    }
}
