//! How far back a topic reaches.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer as _},
    error::{KafkaError, KafkaResult},
};

use super::Kafka;

const TOKEN_POLL: Duration = Duration::from_millis(100);
const DEADLINE: Duration = Duration::from_secs(20);

/// The earliest timestamp among each partition's first record; now, if the topic is empty. `None` unless
/// every partition has told.
pub(super) fn oldest_record(settings: &Kafka, topic: &str) -> KafkaResult<Option<i64>> {
    let topic = settings.on_broker(topic);
    // It joins no group and commits nothing, but librdkafka wants a name.
    let mut config = settings.consumer("omnibox-retention");
    config.set("enable.partition.eof", "true").set("enable.auto.commit", "false");
    let consumer: BaseConsumer<_> = config.create_with_context(settings.tokens.clone())?;
    if settings.tokens.are_used() {
        // The call for a first token is queued by now, and only a poll answers it.
        consumer.poll(TOKEN_POLL).transpose()?;
    }
    let metadata = consumer.fetch_metadata(Some(&topic), DEADLINE)?;
    let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
    let mut untold: HashSet<i32> = partitions.map(|partition| partition.id()).collect();
    if untold.is_empty() {
        return Ok(None);
    }
    let mut beginnings = TopicPartitionList::new();
    for &partition in &untold {
        beginnings.add_partition_offset(&topic, partition, Offset::Beginning)?;
    }
    consumer.assign(&beginnings)?;

    let (mut oldest, began) = (chrono::Utc::now().timestamp_millis(), Instant::now());
    while !untold.is_empty() {
        let told = match consumer.poll(DEADLINE.saturating_sub(began.elapsed())) {
            Some(Ok(message)) => {
                let Some(sent_at) = message.timestamp().to_millis() else { return Ok(None) };
                oldest = oldest.min(sent_at);
                message.partition()
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => partition,
            Some(Err(error)) => return Err(error),
            None => return Ok(None),
        };
        if untold.remove(&told) {
            let mut done = TopicPartitionList::new();
            done.add_partition(&topic, told);
            consumer.pause(&done)?;
        }
    }
    Ok(Some(oldest))
}
