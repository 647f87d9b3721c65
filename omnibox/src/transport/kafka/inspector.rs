//! A client for questions about one topic. It goes by a group's name, which ACLs must allow, but joins no group and
//! commits nothing.

use std::time::Duration;

use rdkafka::{
    ClientContext, Offset, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer as _, ConsumerContext},
    error::{KafkaError, KafkaResult},
};

use super::{
    Kafka, logs, native,
    security::{Tokens, oauth_from},
};
use crate::message::TopicId;

const TOKEN_POLL: Duration = Duration::from_millis(100);
pub(super) const DEADLINE: Duration = Duration::from_secs(10);

/// Its errors reach whoever asked, and the end of a partition is none.
pub(super) struct Quiet(Tokens);

impl ClientContext for Quiet {
    oauth_from!(0);

    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        logs::forward(level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, reason, "while asking about a topic");
    }
}

impl ConsumerContext for Quiet {}

pub(super) struct Inspector {
    pub consumer: BaseConsumer<Quiet>,
    /// Its name on the broker.
    pub topic: String,
    pub id: TopicId,
    /// None if it is missing or forbidden.
    pub partitions: Vec<i32>,
}

impl Inspector {
    pub(super) fn new(settings: &Kafka, group: &str, topic: &str) -> KafkaResult<Self> {
        let topic = settings.on_broker(topic).into_owned();
        let mut config = settings.consumer(group);
        config.set("enable.partition.eof", "true").set("enable.auto.commit", "false");
        config.set("allow.auto.create.topics", "false").remove("group.instance.id");
        let consumer: BaseConsumer<_> = config.create_with_context(Quiet(settings.tokens.clone()))?;
        if settings.tokens.are_used() {
            // The call for a first token is queued by now, and only a poll answers it.
            consumer.poll(TOKEN_POLL).transpose()?;
        }
        let (id, partitions) = native::describe_topic(consumer.client(), &topic, DEADLINE)?;
        Ok(Self { consumer, topic, id, partitions: (0..partitions).collect() })
    }

    pub(super) fn all_at(&self, offset: Offset) -> KafkaResult<TopicPartitionList> {
        let mut all = TopicPartitionList::new();
        self.partitions
            .iter()
            .try_for_each(|&partition| all.add_partition_offset(&self.topic, partition, offset))?;
        Ok(all)
    }
}
