//! A member of a consumer group, on a thread of its own: librdkafka's rebalances and its close both block.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext, Offset, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer as _, ConsumerContext, Rebalance},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
};
use tokio::sync::{mpsc, oneshot};

use super::{
    Kafka,
    assigned::Assigned,
    client_error, commits, logs, native,
    pump::{Rejoin, pump, wait_a_little},
    security::{Tokens, oauth_from},
    topic_ids::{self, TopicIds},
};
use crate::{
    Error, Result,
    observe::Duty,
    transport::{AssignedTopic, Assignment, Membership, Question, Reached, Subscription},
};

const RETRY_AFTER: Duration = Duration::from_secs(1);
const SLOW_JOIN: Duration = Duration::from_mins(1);
const ASK_DEADLINE: Duration = Duration::from_secs(5);

pub(super) type Consumer = BaseConsumer<Member>;

pub(super) fn subscribe(settings: &Kafka, membership: Membership<'_>) -> Result<Subscription> {
    let Membership { group, topics, handover, questions, joined, health } = membership;
    let duty = health.duty(format!("the Kafka consumer of group {group:?}"), Duty::LOOP + handover);
    let in_code =
        topics.iter().map(|topic| (settings.on_broker(topic).into(), topic.as_str().into())).collect();
    let mut config = settings.consumer(group);
    topic_ids::watch(&mut config);
    let group = Arc::new(Group {
        config,
        is_classic: settings.is_classic(),
        in_code,
        handover,
        questions,
        joined,
        duty,
    });
    let tokens = settings.tokens.clone();
    let mut consumer = Ok(group.join(&tokens).map_err(client_error)?);
    let (sender, deliveries) = mpsc::channel(1);
    let (leaving, left) = oneshot::channel::<()>();
    let span = tracing::Span::current();
    let run = move || {
        let (_leaving, _span) = (leaving, span.enter());
        tracing::info!("joining the consumer group");
        while let Err(reason) = consumer.and_then(|consumer| pump(&consumer, &sender)) {
            tracing::warn!(%reason, "the Kafka consumer cannot go on; making a new one");
            group.joined.store(false, Relaxed);
            group.duty.renew();
            thread::sleep(RETRY_AFTER);
            if sender.is_closed() {
                break;
            }
            consumer = group.join(&tokens).map_err(Rejoin::from);
        }
    };
    thread::Builder::new()
        .name("omnibox-consumer".into())
        .spawn(run)
        .map_err(|error| Error::Transport(error.into()))?;
    Ok(Subscription { deliveries, left })
}

/// What outlasts each consumer.
struct Group {
    config: ClientConfig,
    is_classic: bool,
    /// Each topic's name in the code, by its name on the broker.
    in_code: HashMap<String, Arc<str>>,
    handover: Duration,
    questions: mpsc::Sender<Question>,
    joined: Arc<AtomicBool>,
    duty: Duty,
}

impl Group {
    fn join(self: &Arc<Self>, tokens: &Tokens) -> KafkaResult<Consumer> {
        let member = Member {
            group: self.clone(),
            assigned: Mutex::default(),
            waiting_since: Mutex::new(Instant::now()),
            topic_ids: TopicIds::default(),
            missing_topics_told: self.is_classic.into(),
            tokens: tokens.clone(),
        };
        let consumer: Consumer = self.config.create_with_context(member)?;
        consumer.subscribe(&self.in_code.keys().map(String::as_str).collect::<Vec<_>>())?;
        Ok(consumer)
    }
}

pub(super) struct Member {
    group: Arc<Group>,
    pub assigned: Mutex<Assigned>,
    /// Since when it has not been in its group, or last said so.
    waiting_since: Mutex<Instant>,
    pub topic_ids: TopicIds,
    /// librdkafka tells of them only in the classic protocol.
    missing_topics_told: AtomicBool,
    tokens: Tokens,
}

impl ClientContext for Member {
    oauth_from!(tokens);

    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.topic_ids.read(line);
        logs::forward(level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if let Some(Code::BadCompression | Code::NotImplemented) = error.rdkafka_error_code() {
            // Its records cannot be stored, so passing it would lose them.
            return tracing::error!(%error, reason, "a batch cannot be read, and its partition waits there");
        }
        tracing::warn!(%error, reason, "the Kafka consumer cannot go on just now");
    }
}

impl ConsumerContext for Member {
    fn pre_rebalance(&self, consumer: &Consumer, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(partitions) => _ = self.place(consumer, partitions),
            Rebalance::Revoke(partitions) => {
                self.assigned.lock().revoke(consumer, Some(partitions), self.group.handover)
            }
            Rebalance::Error(_) => self.assigned.lock().revoke(consumer, None, self.group.handover),
        }
    }

    /// A partition that was revoked while paused comes back paused.
    fn post_rebalance(&self, consumer: &Consumer, rebalance: &Rebalance<'_>) {
        *self.waiting_since.lock() = Instant::now();
        let Rebalance::Assign(partitions) = rebalance else {
            // A member that gives up only some of its partitions is not waiting for others.
            return self.group.joined.store(!self.assigned.lock().is_empty(), Relaxed);
        };
        self.group.joined.store(true, Relaxed);
        tracing::info!(partitions = partitions.count(), "consuming");
        if let Err(error) = consumer.resume(partitions) {
            tracing::warn!(%error, "could not resume the assigned partitions");
        }
    }
}

impl Member {
    /// Has each partition start where the inbox says. It waits for the broker and the database, unless the inbox
    /// closes.
    fn place(&self, consumer: &Consumer, partitions: &TopicPartitionList) -> Option<()> {
        let ours = partitions.elements();
        let mut names = Vec::from_iter(ours.iter().map(|each| each.topic().to_owned()));
        names.sort_unstable();
        names.dedup();
        let topics = self.ask(consumer, || {
            names
                .iter()
                .map(|name| self.describe(consumer, name, partitions))
                .collect::<KafkaResult<Vec<_>>>()
        })?;
        let ids = HashMap::<_, _>::from_iter(
            names.iter().zip(&topics).map(|(name, topic)| (&**name, topic.id.topic)),
        );

        let (reply, mut replied) = oneshot::channel();
        self.group.questions.blocking_send((topics, reply)).ok()?;
        let starts = loop {
            if let Poll::Ready(starts) = wait_a_little(&mut replied) {
                break starts.ok()?;
            }
            self.group.duty.renew();
        };
        let mut reached = HashMap::<&str, Arc<Reached>>::new();
        for ((topic, partition), (start, _)) in &starts {
            reached.entry(topic).or_default().note(*partition, start.offset);
        }
        for mut each in ours {
            let topic = self.group.in_code.get(each.topic())?;
            let (start, note) = *starts.get(&(topic.to_string(), each.partition()))?;
            each.set_offset(if start.offset < 0 { Offset::Beginning } else { Offset::Offset(start.offset) })
                .ok()?;
            let assignment =
                Assignment::new(topic.clone(), ids[each.topic()], reached.get(&**topic)?.clone(), None);
            self.assigned.lock().add(&each, assignment, start, note);
        }
        Some(())
    }

    fn describe(
        &self,
        consumer: &Consumer,
        name: &str,
        ours: &TopicPartitionList,
    ) -> KafkaResult<AssignedTopic> {
        let (id, count) = native::describe_topic(consumer.client(), name, ASK_DEADLINE)?;
        self.topic_ids.note(name, id.topic);
        // The broker that has answered may be behind the one that assigned them.
        let last =
            ours.elements_for_topic(name).iter().map(|each| each.partition()).fold(count - 1, i32::max);
        let mut all = TopicPartitionList::new();
        all.add_partition_range(name, 0, last);
        let commits = commits::read(consumer, all, ASK_DEADLINE)?;
        let committed = (0..=last).map(|number| (number, commits.get(&number).copied()));
        let name = self.group.in_code.get(name).map_or(name, |name| name).to_owned();
        Ok(AssignedTopic { name, id, committed: committed.collect() })
    }

    /// Asks the broker until it answers. `None` if the inbox closes first.
    fn ask<T>(&self, consumer: &Consumer, question: impl Fn() -> KafkaResult<T>) -> Option<T> {
        while !self.group.questions.is_closed() {
            self.group.duty.renew();
            match question() {
                Ok(answer) => return Some(answer),
                Err(error) => {
                    tracing::warn!(%error, "could not read the group's offsets from the broker; will try again")
                }
            }
            // The outage may outlast its token, and only a poll would bring it another.
            if let Err(error) = self.tokens.give(consumer.client()) {
                tracing::warn!(%error, "could not renew the consumer's token");
            }
            thread::sleep(RETRY_AFTER);
        }
        None
    }

    /// What is done between polls.
    pub(super) fn tend(&self, consumer: &Consumer) {
        self.assigned.lock().store_offsets(consumer);
        self.group.duty.renew();
        if !self.missing_topics_told.load(Relaxed) && native::is_member(consumer.client()) {
            self.missing_topics_told.store(true, Relaxed);
            for topic in self.group.in_code.keys() {
                if let Ok((_, 0)) = native::describe_topic(consumer.client(), topic, ASK_DEADLINE) {
                    tracing::warn!(topic, "a topic is missing or forbidden, and is waited for");
                }
            }
        }
        let mut since = self.waiting_since.lock();
        if !self.group.joined.load(Relaxed) && since.elapsed() > SLOW_JOIN {
            // In the protocol of KIP-848, a member that gets no partitions is told nothing.
            if self.group.is_classic || !native::is_member(consumer.client()) {
                tracing::warn!(
                    "the broker has not let this consumer into its group for a minute, so it reads nothing"
                );
            }
            *since = Instant::now();
        }
    }
}
