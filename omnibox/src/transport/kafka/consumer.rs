//! A member of a consumer group, on a thread of its own: librdkafka's rebalances and its close both block.

use std::{
    collections::HashMap,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer as _, ConsumerContext, Rebalance},
    error::{KafkaError, KafkaResult},
    message::BorrowedMessage,
};
use tokio::sync::{
    mpsc::{self, error::TrySendError},
    oneshot,
};

use super::{
    Kafka, client_error, native,
    security::{Tokens, oauth_from},
};
use crate::{
    Error, Result,
    message::{Origin, Record},
    transport::{Assignment, Delivery, Subscription},
};

const POLL: Duration = Duration::from_millis(100);
const BATCH_RECORDS: usize = 500;
const BATCH_BYTES: usize = 1 << 20;
/// Pausing throws away what was prefetched, so an inbox that is merely busy is waited for.
const PAUSE_AFTER: Duration = Duration::from_secs(1);
const FULL_POLL: Duration = Duration::from_millis(5);

pub(super) fn subscribe(
    settings: &Kafka,
    group: &str,
    topics: &[String],
    handover: Duration,
) -> Result<Subscription> {
    let in_code =
        topics.iter().map(|topic| (settings.on_broker(topic).into(), topic.as_str().into())).collect();
    let member =
        Member { config: settings.consumer(group), in_code, handover, tokens: settings.tokens.clone() };
    let mut consumer = member.join().map_err(client_error)?;
    let (sender, deliveries) = mpsc::channel(1);
    let (leaving, left) = oneshot::channel::<()>();
    let span = tracing::Span::current();
    let run = move || {
        let (_leaving, _span) = (leaving, span.enter());
        tracing::info!("joining the consumer group");
        while let Err(error) = pump(&consumer, &sender) {
            tracing::warn!(%error, "the Kafka consumer failed for good; making a new one");
            thread::sleep(PAUSE_AFTER);
            consumer = member.join().unwrap_or(consumer);
        }
        drop(consumer);
    };
    thread::Builder::new()
        .name("omnibox-consumer".into())
        .spawn(run)
        .map_err(|error| Error::Transport(error.into()))?;
    Ok(Subscription { deliveries, left })
}

struct Member {
    config: ClientConfig,
    /// Each topic's name in the code, by its name on the broker.
    in_code: HashMap<String, Arc<str>>,
    handover: Duration,
    tokens: Tokens,
}

impl Member {
    fn join(&self) -> KafkaResult<BaseConsumer<Partitions>> {
        let topics = self
            .in_code
            .iter()
            .map(|(on_broker, topic)| (on_broker.clone(), (topic.clone(), HashMap::new())));
        let context = Partitions {
            topics: Mutex::new(topics.collect()),
            handover: self.handover,
            tokens: self.tokens.clone(),
        };
        let consumer: BaseConsumer<_> = self.config.create_with_context(context)?;
        consumer.subscribe(&self.in_code.keys().map(String::as_str).collect::<Vec<_>>())?;
        Ok(consumer)
    }
}

/// A partition that has delivered something, and the offset that should come next.
type Partition = (Arc<Assignment>, i64);
type Topic = (Arc<str>, HashMap<i32, Partition>);

struct Partitions {
    topics: Mutex<HashMap<String, Topic>>,
    handover: Duration,
    tokens: Tokens,
}

impl ClientContext for Partitions {
    oauth_from!(tokens);

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::warn!(%error, reason, "the Kafka consumer cannot go on just now");
    }
}

impl ConsumerContext for Partitions {
    /// A partition that was revoked while paused comes back paused.
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Assign(partitions) = rebalance else { return };
        tracing::info!(partitions = partitions.count(), "consuming");
        if let Err(error) = consumer.resume(partitions) {
            tracing::warn!(%error, "could not resume the assigned partitions");
        }
    }

    /// Lets running handlers finish first, so that the next owner neither repeats nor overtakes them.
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let revoked = |topic: &str, partition| match rebalance {
            Rebalance::Assign(_) => false,
            Rebalance::Revoke(list) => list.find_partition(topic, partition).is_some(),
            Rebalance::Error(_) => true,
        };
        let mut leaving = Vec::new();
        for (topic, (_, partitions)) in self.topics.lock().iter() {
            let ours = partitions.iter().filter(|(partition, _)| revoked(topic, **partition));
            leaving.extend(ours.map(|(_, (assignment, _))| assignment.clone()));
        }
        leaving.iter().for_each(|assignment| assignment.revoked.cancel());
        let deadline = Instant::now() + self.handover;
        leaving.iter().for_each(|assignment| assignment.wait_released(deadline));
        self.store_offsets(consumer);
        for (_, partitions) in self.topics.lock().values_mut() {
            partitions.retain(|_, (assignment, _)| !assignment.revoked.is_cancelled());
        }
    }
}

impl Partitions {
    /// librdkafka commits what is stored: in the background, on a revocation and on closing.
    fn store_offsets(&self, consumer: &BaseConsumer<Self>) {
        let mut offsets = TopicPartitionList::new();
        for (topic, (_, partitions)) in self.topics.lock().iter() {
            for (&partition, (assignment, _)) in partitions {
                if let Some(next) = assignment.take_commit() {
                    let _ = offsets.add_partition_offset(topic, partition, Offset::Offset(next));
                }
            }
        }
        if offsets.count() > 0
            && let Err(error) = consumer.store_offsets(&offsets)
        {
            tracing::debug!(%error, "could not store offsets; their records will come again as duplicates");
        }
    }

    fn delivery(&self, consumer: &BaseConsumer<Self>, message: &BorrowedMessage<'_>) -> Option<Delivery> {
        let (partition, offset) = (message.partition(), message.offset());
        let mut topics = self.topics.lock();
        let (topic, partitions) = topics.get_mut(message.topic())?;
        let (assignment, next) =
            partitions.entry(partition).or_insert_with(|| (Assignment::new(topic.clone()), 0));
        let skipped = std::mem::replace(next, offset + 1) < offset;
        Some(Delivery {
            record: Record {
                topic: topic.clone(),
                key: message.key().map(Into::into),
                value: message.payload().map(Into::into),
                headers: native::headers(message),
            },
            origin: Origin { partition, offset, timestamp: message.timestamp().to_millis() },
            assignment: assignment.clone(),
            log_start: skipped
                .then(|| native::log_start(consumer.client(), message.topic(), partition))
                .flatten(),
        })
    }
}

/// Feeds the inbox until it closes its end. An error is fatal to this consumer.
fn pump(consumer: &BaseConsumer<Partitions>, inbox: &mpsc::Sender<Vec<Delivery>>) -> KafkaResult<()> {
    let mut batch = Vec::new();
    let mut full_since = None::<Instant>;
    let mut paused = false;
    while !inbox.is_closed() {
        consumer.context().store_offsets(consumer);
        match full_since {
            None => fill(consumer, &mut batch)?,
            Some(since) if since.elapsed() < PAUSE_AFTER => thread::sleep(FULL_POLL),
            Some(_) => {
                // Polling keeps us in the group. Pausing again covers partitions assigned meanwhile.
                consumer.pause(&consumer.assignment()?)?;
                paused = true;
                poll(consumer, POLL, &mut batch)?;
            }
        }
        if batch.is_empty() {
            continue;
        }
        if let Err(TrySendError::Full(refused)) = inbox.try_send(std::mem::take(&mut batch)) {
            batch = refused;
            full_since.get_or_insert_with(Instant::now);
        } else {
            full_since = None;
            if std::mem::take(&mut paused) {
                consumer.resume(&consumer.assignment()?)?;
            }
        }
    }
    Ok(())
}

/// Waits for one record, then takes those that are there already.
fn fill(consumer: &BaseConsumer<Partitions>, batch: &mut Vec<Delivery>) -> KafkaResult<()> {
    let (mut wait, mut bytes) = (POLL, 0);
    while batch.len() < BATCH_RECORDS && bytes < BATCH_BYTES && poll(consumer, wait, batch)? {
        bytes += batch.last().map_or(0, |delivery| delivery.record.size());
        wait = Duration::ZERO;
    }
    Ok(())
}

/// Returns whether a record came.
fn poll(consumer: &BaseConsumer<Partitions>, wait: Duration, batch: &mut Vec<Delivery>) -> KafkaResult<bool> {
    match consumer.poll(wait) {
        Some(Ok(message)) => {
            batch.extend(consumer.context().delivery(consumer, &message));
            return Ok(true);
        }
        Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => return Err(error),
        // The context has logged it, and librdkafka tries again by itself.
        Some(Err(error)) => tracing::debug!(%error, "a poll failed"),
        None => {}
    }
    Ok(false)
}
