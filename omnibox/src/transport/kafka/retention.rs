//! How far back a topic reaches.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    consumer::Consumer as _,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
};

use super::{Kafka, inspector::Inspector};

const DEADLINE: Duration = Duration::from_secs(20);

/// The earliest timestamp among each partition's first record; now, if the topic is empty. `None` if the topic
/// is missing, or has no timestamps.
pub(super) fn oldest_record(settings: &Kafka, group: &str, topic: &str) -> KafkaResult<Option<i64>> {
    let inspector = Inspector::new(settings, group, topic)?;
    let Inspector { consumer, topic, partitions, .. } = &inspector;
    let mut untold: HashSet<i32> = partitions.iter().copied().collect();
    if untold.is_empty() {
        return Ok(None);
    }
    consumer.assign(&inspector.all_at(Offset::Beginning)?)?;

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
            None => return Err(KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut)),
        };
        if untold.remove(&told) {
            let mut done = TopicPartitionList::new();
            done.add_partition(topic, told);
            consumer.pause(&done)?;
        }
    }
    Ok(Some(oldest))
}
