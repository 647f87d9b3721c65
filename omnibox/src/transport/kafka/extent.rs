//! Where a topic's partitions begin and end.

use std::{collections::HashMap, time::Duration};

use rdkafka::{
    ClientContext, Offset, TopicPartitionList, client::Client, consumer::Consumer as _, error::KafkaResult,
};

use super::{
    Kafka, commits,
    inspector::{DEADLINE, Inspector},
    native,
};
use crate::{
    message::Layout,
    schema::names,
    transport::{Extent, TopicOffsets},
};

/// Events wait for the answer.
const LAYOUT_DEADLINE: Duration = Duration::from_secs(3);

/// By the topic's name on the broker.
pub(super) fn layout(client: &Client<impl ClientContext>, topic: &str) -> KafkaResult<Option<Layout>> {
    if names::check_topic(topic).is_err() {
        return Ok(None);
    }
    let (id, partitions) = native::describe_topic(client, topic, LAYOUT_DEADLINE)?;
    Ok((partitions > 0).then(|| Layout::new(id, partitions)))
}

/// The client must read what is uncommitted, or another producer's open transaction would hide records of ours.
pub(super) fn ends(client: &Client<impl ClientContext>, layout: &Layout) -> KafkaResult<Vec<i64>> {
    let topic = layout.topic.name.as_deref().unwrap_or_default();
    (0..layout.partitions)
        .map(|partition| Ok(client.fetch_watermarks(topic, partition, LAYOUT_DEADLINE)?.1))
        .collect()
}

pub(super) fn of_topic(
    settings: &Kafka,
    group: &str,
    topic: &str,
    since: Option<i64>,
) -> KafkaResult<TopicOffsets> {
    let inspector = Inspector::new(settings, group, topic)?;
    if inspector.partitions.is_empty() {
        return Ok(TopicOffsets::default());
    }
    // The two ends are asked for as times that stand for them.
    let at = |time| offsets(inspector.consumer.offsets_for_times(inspector.all_at(time)?, DEADLINE)?);
    let (low, high) = (at(Offset::Beginning)?, at(Offset::End)?);
    let first_since = since.map_or_else(|| Ok(low.clone()), |since| at(Offset::Offset(since.max(0))))?;
    let committed = commits::read(&inspector.consumer, inspector.all_at(Offset::Invalid)?, DEADLINE)?;
    let extent = |&number: &i32| {
        let high = high.get(&number).copied().unwrap_or(0);
        Extent {
            number,
            low: low.get(&number).copied().unwrap_or(0),
            high,
            first_since: first_since.get(&number).copied().unwrap_or(high),
            committed: committed.get(&number).copied(),
        }
    };
    Ok(TopicOffsets { partitions: inspector.partitions.iter().map(extent).collect(), id: inspector.id })
}

/// Of the partitions that have one.
fn offsets(answer: TopicPartitionList) -> KafkaResult<HashMap<i32, i64>> {
    let mut offsets = HashMap::new();
    for partition in answer.elements() {
        partition.error()?;
        if let Offset::Offset(offset) = partition.offset() {
            offsets.insert(partition.partition(), offset);
        }
    }
    Ok(offsets)
}
