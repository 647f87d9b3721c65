//! The baselines' producer, which sends the records that omnibox would.

use std::{thread, time::Duration};

use anyhow::Result;
use chrono::{DateTime, SecondsFormat, Utc};
use omnibox::EventSchema;
use rdkafka::{
    ClientConfig, ClientContext,
    error::{KafkaError, RDKafkaErrorCode},
    message::{DeliveryResult, Header, OwnedHeaders},
    producer::{BaseRecord, Producer as _, ProducerContext, ThreadedProducer},
};
use tokio::sync::Notify;
use uuid::Uuid;

use crate::{
    harness::Counter,
    workload::{Order, TOPIC},
};

/// For a relay that awaits each batch, and so waits out the linger once for each.
pub(crate) const SHORT_LINGER: &[(&str, &str)] = &[("linger.ms", "1")];

/// What differs from one record to the next.
pub(crate) struct Record<'a> {
    pub id: Uuid,
    pub occurred_at: DateTime<Utc>,
    pub key: &'a str,
    pub value: &'a str,
}

pub(crate) struct Producer {
    client: ThreadedProducer<Acknowledgements>,
    sent: Counter,
}

struct Acknowledgements {
    count: Counter,
    /// The count that `flush` waits for, so that it is woken once and not for each record.
    awaited: Counter,
    reached: Notify,
}

impl ClientContext for Acknowledgements {}

impl ProducerContext for Acknowledgements {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(_) if self.count.add(1) == self.awaited.get() => self.reached.notify_one(),
            Ok(_) => {}
            // The run then stalls, and fails.
            Err((error, _)) => eprintln!("a record was not delivered: {error}"),
        }
    }
}

impl Producer {
    /// Counts the broker's acknowledgements in `count`. The guarantees and the partitioner are omnibox's.
    pub(crate) fn new(brokers: &str, tuning: &[(&str, &str)], count: Counter) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", brokers).set("enable.idempotence", "true");
        config.set("partitioner", "murmur2_random");
        config.extend(tuning.iter().map(|&(name, value)| (name.into(), value.into())));
        let context = Acknowledgements { count, awaited: Counter::default(), reached: Notify::new() };
        Ok(Self { client: config.create_with_context(context)?, sent: Counter::default() })
    }

    /// Blocks while the client's queue is full.
    pub(crate) fn send(&self, Record { id, occurred_at, key, value }: Record<'_>) -> Result<()> {
        let header = |key, value| Header::<&str> { key, value: Some(value) };
        let (mut id_text, time) =
            (Uuid::encode_buffer(), occurred_at.to_rfc3339_opts(SecondsFormat::Micros, true));
        let headers = OwnedHeaders::new_with_capacity(4)
            .insert(header("event_id", id.hyphenated().encode_lower(&mut id_text)))
            .insert(header("event_type", Order::EVENT_TYPE))
            .insert(header("schema_version", "1.0.0"))
            .insert(header("occurred_at", &time));
        let mut record = BaseRecord::to(TOPIC).key(key).payload(value).headers(headers);
        while let Err((error, returned)) = self.client.send(record) {
            if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                return Err(error.into());
            }
            record = returned;
            thread::sleep(Duration::from_millis(1));
        }
        self.sent.add(1);
        Ok(())
    }

    /// Waits until everything sent is acknowledged. rdkafka's own `flush` polls, and would oversleep.
    pub(crate) async fn flush(&self) {
        let Acknowledgements { count, awaited, reached } = &**self.client.context();
        let sent = self.sent.get();
        awaited.add(sent - awaited.get());
        while count.get() < sent {
            reached.notified().await;
        }
    }
}
