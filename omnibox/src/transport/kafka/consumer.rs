//! A member of a consumer group, on a thread of its own: librdkafka's rebalances and its close both block.

use std::{
    collections::HashMap,
    sync::Arc,
    task::Poll,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer as _, ConsumerContext, Rebalance},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    message::BorrowedMessage,
    topic_partition_list::TopicPartitionListElem,
};
use tokio::sync::{mpsc, oneshot};

use super::{
    Kafka, client_error, native,
    pump::{pump, wait_a_little},
    security::{Tokens, oauth_from},
};
use crate::{
    Error, Result,
    message::{Origin, Record},
    observe::Duty,
    transport::{Assignment, Bookmarks, Delivery, Membership, Question, Subscription},
};

const RETRY_AFTER: Duration = Duration::from_secs(1);
const SLOW_JOIN: Duration = Duration::from_mins(1);
const ASK_DEADLINE: Duration = Duration::from_secs(5);

pub(super) fn subscribe(settings: &Kafka, membership: Membership<'_>) -> Result<Subscription> {
    let Membership { group, topics, handover, questions, health } = membership;
    let duty = Arc::new(health.duty(format!("the Kafka consumer of group {group:?}"), Duty::LOOP + handover));
    let in_code =
        topics.iter().map(|topic| (settings.on_broker(topic).into(), topic.as_str().into())).collect();
    let member = Member {
        config: settings.consumer(group),
        in_code,
        handover,
        tokens: settings.tokens.clone(),
        questions,
        duty,
    };
    let mut consumer = member.join().map_err(client_error)?;
    let (sender, deliveries) = mpsc::channel(1);
    let (leaving, left) = oneshot::channel::<()>();
    let span = tracing::Span::current();
    let run = move || {
        let (_leaving, _span) = (leaving, span.enter());
        tracing::info!("joining the consumer group");
        while let Err(error) = pump(&consumer, &sender) {
            tracing::warn!(%error, "the Kafka consumer failed for good; making a new one");
            thread::sleep(RETRY_AFTER);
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
    questions: mpsc::Sender<Question>,
    duty: Arc<Duty>,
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
            unplaced_since: Mutex::new(Some(Instant::now())),
            tokens: self.tokens.clone(),
            questions: self.questions.clone(),
            duty: self.duty.clone(),
        };
        let consumer: BaseConsumer<_> = self.config.create_with_context(context)?;
        consumer.subscribe(&self.in_code.keys().map(String::as_str).collect::<Vec<_>>())?;
        Ok(consumer)
    }
}

/// A partition that has delivered something, and the offset that should come next.
type Partition = (Arc<Assignment>, i64);
type Topic = (Arc<str>, HashMap<i32, Partition>);

pub(super) struct Partitions {
    topics: Mutex<HashMap<String, Topic>>,
    /// Set while the group has yet to say which partitions are ours.
    unplaced_since: Mutex<Option<Instant>>,
    handover: Duration,
    tokens: Tokens,
    questions: mpsc::Sender<Question>,
    duty: Arc<Duty>,
}

impl ClientContext for Partitions {
    oauth_from!(tokens);

    fn error(&self, error: KafkaError, reason: &str) {
        if let Some(Code::BadCompression | Code::NotImplemented) = error.rdkafka_error_code() {
            // Its records cannot be stored, so passing it would lose them.
            return tracing::error!(%error, reason, "a batch cannot be read, and its partition waits there");
        }
        tracing::warn!(%error, reason, "the Kafka consumer cannot go on just now");
    }
}

impl ConsumerContext for Partitions {
    /// A partition that was revoked while paused comes back paused.
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Assign(partitions) = rebalance else {
            // A member that gives up only some of its partitions is not waiting for others.
            let none_left = consumer.assignment().is_ok_and(|left| left.count() == 0);
            return *self.unplaced_since.lock() = none_left.then(Instant::now);
        };
        *self.unplaced_since.lock() = None;
        tracing::info!(partitions = partitions.count(), "consuming");
        if let Err(error) = consumer.resume(partitions) {
            tracing::warn!(%error, "could not resume the assigned partitions");
        }
    }

    /// Lets running handlers finish first, so that the next owner neither repeats nor overtakes them.
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(partitions) = rebalance {
            self.go_back(consumer, partitions);
        }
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
    /// Starts a partition where the database has it, if the broker has it further on: the group has been rewound, or a
    /// failover has undone its work. It waits for both to answer, unless the inbox closes.
    fn go_back(&self, consumer: &BaseConsumer<Self>, assigned: &TopicPartitionList) -> Option<()> {
        let in_code = |each: &TopicPartitionListElem<'_>| {
            Some((self.topics.lock().get(each.topic())?.0.to_string(), each.partition()))
        };
        let committed = self.committed(consumer, assigned)?;
        let offset = |each: &TopicPartitionListElem<'_>| {
            if let Offset::Offset(offset) = each.offset() { offset } else { -1 }
        };
        let committed: Bookmarks = committed
            .elements()
            .iter()
            .filter(|each| each.error().is_ok())
            .filter_map(|each| Some((in_code(each)?, offset(each))))
            .collect();
        let (reply, mut replied) = oneshot::channel();
        self.questions.blocking_send((committed.clone(), reply)).ok()?;
        let saved = loop {
            if let Poll::Ready(saved) = wait_a_little(&mut replied) {
                break saved.ok()?;
            }
            self.duty.renew();
        };
        for mut each in assigned.elements() {
            let Some(key) = in_code(&each) else { continue };
            // A broker that cannot tell for one partition must not have it skip what the database lacks.
            if let Some(&offset) =
                saved.get(&key).filter(|saved| committed.get(&key).is_none_or(|committed| *saved < committed))
            {
                tracing::info!(
                    topic = key.0,
                    partition = key.1,
                    offset,
                    "going back to where the database has this partition"
                );
                each.set_offset(if offset < 0 { Offset::Beginning } else { Offset::Offset(offset) }).ok()?;
            }
        }
        Some(())
    }

    /// `None` if there are no partitions, or the inbox closes first.
    fn committed(
        &self,
        consumer: &BaseConsumer<Self>,
        partitions: &TopicPartitionList,
    ) -> Option<TopicPartitionList> {
        while partitions.count() > 0 && !self.questions.is_closed() {
            self.duty.renew();
            match consumer.committed_offsets(partitions.clone(), ASK_DEADLINE) {
                Ok(committed) => return Some(committed),
                Err(error) => {
                    tracing::warn!(%error, "could not read the group's offsets from the broker; will try again")
                }
            }
            thread::sleep(RETRY_AFTER);
        }
        None
    }

    /// What is done between polls.
    pub(super) fn tend(&self, consumer: &BaseConsumer<Self>) {
        self.store_offsets(consumer);
        self.duty.renew();
        if let Some(since) = self.unplaced_since.lock().as_mut().filter(|since| since.elapsed() > SLOW_JOIN) {
            tracing::warn!(
                "the broker has not let this consumer into its group for a minute, so it reads nothing"
            );
            *since = Instant::now();
        }
    }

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

    pub(super) fn delivery(
        &self,
        consumer: &BaseConsumer<Self>,
        message: &BorrowedMessage<'_>,
    ) -> Option<Delivery> {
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
