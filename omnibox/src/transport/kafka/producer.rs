//! Sending records.

use std::{sync::Arc, thread, time::Duration};

use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext, Message as _,
    config::RDKafkaLogLevel,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    message::{DeliveryResult, Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext, PurgeConfig},
};
use slab::Slab;
use tokio::sync::oneshot;

use super::{
    Kafka,
    batches::BatchSize,
    logs, native,
    partitioner::{Partitioner, Placed},
    security::{Tokens, oauth_from},
    topic_ids::{self, TopicIds},
};
use crate::{HandlerError, HandlerResult, message::Record, schema::names};

pub(super) type Client = BaseProducer<Reporter>;

/// Why a record was not stored.
pub(super) struct Unsent {
    pub error: HandlerError,
    /// Its batch was too large, and its topic gets smaller ones now.
    pub shrunk: bool,
    /// It may be stored all the same.
    pub doubtful: bool,
}

impl Unsent {
    pub(super) fn unanswered(reason: &'static str) -> Self {
        Self { error: HandlerError::transient(reason), shrunk: false, doubtful: true }
    }
}

impl From<HandlerError> for Unsent {
    fn from(error: HandlerError) -> Self {
        Self { error, shrunk: false, doubtful: false }
    }
}

#[derive(Clone)]
pub(super) struct Reporter {
    /// Takes each send's ticket, and the partition that has stored it.
    report: Arc<dyn Fn(usize, Result<i32, Unsent>) + Send + Sync>,
    batch_size: Option<BatchSize>,
    tokens: Tokens,
    /// Each client has its own.
    topic_ids: Arc<TopicIds>,
}

impl ClientContext for Reporter {
    oauth_from!(tokens);

    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.topic_ids.read(line);
        logs::forward(level, facility, line);
    }
}

impl ProducerContext for Reporter {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: usize) {
        let result = match result {
            // librdkafka infers this success from a later batch's. A broker that had no state for the producer
            // takes that batch whatever became of this one.
            Ok(message) if message.offset() < 0 => {
                Err(Unsent::unanswered("the broker did not confirm that it has stored the record"))
            }
            Ok(message) => Ok(message.partition()),
            Err((error, message)) => {
                let too_large = matches!(
                    error.rdkafka_error_code(),
                    Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
                );
                let shrink = |size: &BatchSize| {
                    size.shrink(message.topic(), message.key_len() + message.payload_len())
                };
                let shrunk = too_large && self.batch_size.as_ref().is_some_and(shrink);
                Err(Unsent { error: blame(error.clone()), shrunk, doubtful: native::may_be_stored(message) })
            }
        };
        (self.report)(ticket, result);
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

/// A producer that is made when first needed, and again after a fatal error or once a topic has been created again.
pub(super) struct Producer {
    pub settings: Arc<Kafka>,
    config: ClientConfig,
    partitioner: Partitioner,
    reporter: Reporter,
    client: Mutex<Option<Arc<Client>>>,
}

impl Producer {
    pub(super) fn new(
        settings: Arc<Kafka>,
        mut config: ClientConfig,
        batch_size: Option<BatchSize>,
        report: impl Fn(usize, Result<i32, Unsent>) + Send + Sync + 'static,
    ) -> Self {
        let reporter = Reporter {
            report: Arc::new(report),
            batch_size,
            tokens: settings.tokens.clone(),
            topic_ids: Arc::default(),
        };
        topic_ids::watch(&mut config);
        Self { settings, partitioner: Partitioner::of(&config), config, reporter, client: Mutex::default() }
    }

    /// The client as it is, even after a fatal error.
    pub(super) fn running(&self) -> Option<Arc<Client>> {
        self.client.lock().clone()
    }

    pub(super) fn client(&self) -> KafkaResult<Arc<Client>> {
        let mut slot = self.client.lock();
        let is_sound = |client: &Client| {
            client.client().fatal_error().is_none() && client.context().topic_ids.replaced().is_none()
        };
        if let Some(client) = slot.as_ref().filter(|client| is_sound(client)) {
            return Ok(client.clone());
        }
        let reporter = Reporter { topic_ids: Arc::default(), ..self.reporter.clone() };
        let client: Arc<Client> = Arc::new(self.config.create_with_context(reporter)?);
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

    pub(super) fn send(&self, records: &mut dyn Iterator<Item = (usize, &Record)>) {
        let client = self.client();
        for (ticket, record) in records {
            let sent = client.as_ref().map_err(|error| blame(error.clone()));
            if let Err(error) = sent.and_then(|client| self.enqueue(client, ticket, &self.place(record))) {
                (self.reporter.report)(ticket, Err(error.into()));
            }
        }
    }

    pub(super) fn place<'a>(&self, record: &'a Record) -> Placed<'a> {
        self.partitioner.place(&self.settings, record)
    }

    pub(super) fn enqueue(
        &self,
        client: &Client,
        ticket: usize,
        Placed { record, partition }: &Placed<'_>,
    ) -> HandlerResult {
        let topic = self.settings.on_broker(&record.topic);
        names::check_topic(&topic).map_err(HandlerError::permanent)?;
        let headers =
            record.headers.iter().fold(OwnedHeaders::new_with_capacity(8), |headers, (name, value)| {
                headers.insert(Header { key: &String::from_utf8_lossy(name), value })
            });
        // No timestamp is set, so it is the time of sending, which retention goes by.
        let mut outgoing = BaseRecord::with_opaque_to(&topic, ticket).headers(headers);
        (outgoing.key, outgoing.payload) = (record.key.as_deref(), record.value.as_deref());
        outgoing.partition = *partition;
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

/// Sends each record in a batch of its own. The broker's size limit is per batch.
pub(super) struct Alone {
    producer: Producer,
    waiting: Arc<Mutex<Slab<oneshot::Sender<HandlerResult>>>>,
}

impl Alone {
    pub(super) fn new(settings: Arc<Kafka>) -> Self {
        let waiting = Arc::<Mutex<Slab<oneshot::Sender<_>>>>::default();
        let reported = waiting.clone();
        let report = move |ticket, result: Result<i32, Unsent>| {
            if let Some(sender) = reported.lock().try_remove(ticket) {
                let _ = sender.send(result.map(drop).map_err(|unsent| unsent.error));
            }
        };
        let mut config = settings.producer();
        config.set("batch.num.messages", "1").set("linger.ms", "0");
        // It also asks where partitions end.
        config.set("isolation.level", "read_uncommitted");
        Self { producer: Producer::new(settings, config, None, report), waiting }
    }

    pub(super) fn client(&self) -> KafkaResult<Arc<Client>> {
        self.producer.client()
    }

    pub(super) async fn send(&self, record: &Record) -> HandlerResult {
        let (sender, result) = oneshot::channel();
        let ticket = self.waiting.lock().insert(sender);
        self.producer.send(&mut std::iter::once((ticket, record)));
        result.await.map_err(HandlerError::transient)?
    }
}
