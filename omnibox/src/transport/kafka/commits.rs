//! A group's offsets on the broker, with our notes as their metadata.

use std::{collections::HashMap, time::Duration};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer as _, ConsumerContext},
    error::KafkaResult,
};

use super::native;
use crate::message::{Commit, Note};

/// Of those of these partitions that have one.
pub(super) fn read(
    consumer: &BaseConsumer<impl ConsumerContext>,
    partitions: TopicPartitionList,
    deadline: Duration,
) -> KafkaResult<HashMap<i32, Commit>> {
    let (answer, mut commits) = (consumer.committed_offsets(partitions, deadline)?, HashMap::new());
    for (partition, metadata) in answer.elements().iter().zip(native::metadata(&answer)) {
        if let (Ok(()), Offset::Offset(offset)) = (partition.error(), partition.offset()) {
            commits.insert(
                partition.partition(),
                Commit { offset, note: serde_json::from_slice(metadata).ok() },
            );
        }
    }
    Ok(commits)
}

/// Adds the note's offset to a list that is to be committed.
pub(super) fn add(list: &mut TopicPartitionList, topic: &str, partition: i32, note: Note) {
    let mut added = list.add_partition(topic, partition);
    let _is_not_negative = added.set_offset(Offset::Offset(note.offset));
    added.set_metadata(serde_json::to_string(&note).unwrap_or_default());
}
