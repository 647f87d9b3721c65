//! The partitions that a member has, and how far each has delivered.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    Message as _, TopicPartitionList, consumer::Consumer as _, error::KafkaResult, message::BorrowedMessage,
    topic_partition_list::TopicPartitionListElem,
};

use super::{commits, consumer::Consumer, gate::Gate, native};
use crate::{
    message::{Note, Origin, Position, Record},
    transport::{Assignment, Delivery},
};

/// A seek is answered within the client.
const SEEK_DEADLINE: Duration = Duration::from_secs(5);

/// By the topic's name on the broker, and the partition's number.
#[derive(Default)]
pub(super) struct Assigned(HashMap<String, HashMap<i32, Partition>>);

struct Partition {
    assignment: Arc<Assignment>,
    /// The offset that should come next.
    next: i64,
    /// The leader epoch that it starts from, until the broker has been asked whether it still has all of that.
    unchecked: Option<i32>,
    note: Note,
    gate: Gate,
}

fn only(topic: &str, number: i32) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition(topic, number);
    list
}

impl Partition {
    /// Returns the offset that was expected.
    fn advance(&mut self, from: i64, to: i64) -> i64 {
        if self.next < 0 && self.note.began_at < 0 {
            self.note.began_at = from;
        }
        std::mem::replace(&mut self.next, to)
    }

    /// librdkafka looks for a truncation after a seek, and goes back to where it was. It does not after an
    /// assignment. This fails until the partition has begun to fetch.
    fn check(&mut self, consumer: &Consumer, topic: &str, number: i32) -> KafkaResult<()> {
        let Some(epoch) = self.unchecked else { return Ok(()) };
        let sought =
            consumer.seek_partitions(native::position(topic, number, self.next, epoch)?, SEEK_DEADLINE)?;
        sought.elements().iter().try_for_each(|each| each.error())?;
        self.unchecked = None;
        Ok(())
    }
}

impl Assigned {
    pub(super) fn add(
        &mut self,
        place: &TopicPartitionListElem<'_>,
        assignment: Arc<Assignment>,
        start: Position,
        note: Note,
    ) {
        let partition = Partition {
            assignment,
            note,
            gate: Gate::default(),
            next: start.offset,
            unchecked: start.leader_epoch.filter(|_| start.offset > 0),
        };
        // The broker may have no offset, and its tools would show a lag until the next record.
        if start.offset >= 0 {
            partition.assignment.commit(start.offset);
        }
        self.0.entry(place.topic().into()).or_default().insert(place.partition(), partition);
    }

    fn each(&mut self) -> impl Iterator<Item = (&str, i32, &mut Partition)> {
        self.0.iter_mut().flat_map(|(topic, partitions)| {
            partitions.iter_mut().map(|(number, partition)| (topic.as_str(), *number, partition))
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.values().all(HashMap::is_empty)
    }

    /// Gives up these, or all. It lets running handlers finish first, so that the next owner neither repeats nor
    /// overtakes them.
    pub(super) fn revoke(
        &mut self,
        consumer: &Consumer,
        these: Option<&TopicPartitionList>,
        timeout: Duration,
    ) {
        let goes = |topic, number| these.is_none_or(|these| these.find_partition(topic, number).is_some());
        let leaving = self.each().filter(|(topic, number, _)| goes(topic, *number));
        let leaving = Vec::from_iter(leaving.map(|(.., partition)| partition.assignment.clone()));
        leaving.iter().for_each(|assignment| assignment.revoked.cancel());
        let deadline = Instant::now() + timeout;
        leaving.iter().for_each(|assignment| assignment.wait_released(deadline));
        self.store_offsets(consumer);
        for partitions in self.0.values_mut() {
            partitions.retain(|_, partition| !partition.assignment.revoked.is_cancelled());
        }
    }

    /// librdkafka commits what is stored: in the background, on a revocation and on closing.
    pub(super) fn store_offsets(&mut self, consumer: &Consumer) {
        let mut offsets = TopicPartitionList::new();
        for (topic, number, partition) in self.each() {
            if let Some(next) = partition.assignment.take_commit() {
                commits::add(&mut offsets, topic, number, Note { offset: next, ..partition.note });
            }
        }
        if offsets.count() > 0
            && let Err(error) = consumer.store_offsets(&offsets)
        {
            tracing::debug!(%error, "could not store offsets; their records will come again as duplicates");
        }
    }

    /// `None` if the record is not ours, or will come again.
    pub(super) fn delivery(
        &mut self,
        consumer: &Consumer,
        message: &BorrowedMessage<'_>,
    ) -> KafkaResult<Option<Delivery>> {
        let (topic, number, offset) = (message.topic(), message.partition(), message.offset());
        let Some(partition) = self.0.get_mut(topic).and_then(|partitions| partitions.get_mut(&number)) else {
            return Ok(None);
        };
        if partition.unchecked.is_some() {
            return partition.check(consumer, topic, number).map(|()| None);
        }
        let expected = partition.advance(offset, offset + 1);
        if offset < expected {
            tracing::warn!(
                topic,
                partition = number,
                from = expected,
                to = offset,
                "the broker has lost the end of a partition; going back to read what it has there now"
            );
        }
        let admitted = partition.gate.admit(Delivery {
            record: Some(Record {
                topic: partition.assignment.topic.clone(),
                key: message.key().map(Into::into),
                value: message.payload().map(Into::into),
                headers: native::headers(message),
                layout: None,
            }),
            origin: Origin { partition: number, offset, timestamp: message.timestamp().to_millis() },
            leader_epoch: native::leader_epoch(message),
            assignment: partition.assignment.clone(),
            log_start: (expected < offset)
                .then(|| native::log_start(consumer.client(), topic, number))
                .flatten(),
            waits_for: None,
        });
        if partition.gate.is_closed() {
            // Each time, since the pump resumes all partitions once the inbox has room.
            consumer.pause(&only(topic, number))?;
        }
        Ok(admitted)
    }

    /// The records that have waited at a barrier and may go on.
    pub(super) fn released(&mut self, consumer: &Consumer) -> KafkaResult<Vec<Delivery>> {
        let mut released = Vec::new();
        for (topic, number, Partition { gate, .. }) in
            self.each().filter(|(.., partition)| partition.gate.is_closed())
        {
            released.extend(gate.release());
            if !gate.is_closed() {
                consumer.resume(&only(topic, number))?;
            }
        }
        Ok(released)
    }

    /// Tells of the partitions that have moved on with no record: past a transaction's markers, or past records that
    /// have expired.
    pub(super) fn passed(&mut self, consumer: &Consumer) -> KafkaResult<Vec<Delivery>> {
        let mut checked = Vec::new();
        for (topic, number, partition) in self.each() {
            if !partition.gate.is_closed() && partition.check(consumer, topic, number).is_ok() {
                checked.push((topic, number, native::log_start(consumer.client(), topic, number), partition));
            }
        }
        // Asked second. Records that were fetched before they expired may still wait in the queue.
        let (drained, positions) =
            (native::is_drained(consumer.client()), consumer.position()?.to_topic_map());
        let pass = |(topic, number, log_start, partition): (&str, i32, Option<i64>, &mut Partition)| {
            let position = positions.get(&(topic.into(), number)).and_then(|position| position.to_raw());
            let offset =
                position.max(log_start.filter(|_| drained)).filter(|offset| *offset > partition.next)?;
            partition.advance(offset, offset);
            let (origin, assignment) =
                (Origin { partition: number, offset, timestamp: None }, partition.assignment.clone());
            Some(Delivery {
                record: None,
                origin,
                leader_epoch: None,
                assignment,
                log_start,
                waits_for: None,
            })
        };
        Ok(checked.into_iter().filter_map(pass).collect())
    }
}
