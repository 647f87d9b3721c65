//! How a relay spreads a topic's keys over its partitions, and what keeps a key in order when it moves to another.

use std::fmt::Write as _;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Record, TopicId};

/// `TOPIC-ID PARTITION:OFFSET …`: the barriers of a record whose key has had other partitions.
const AFTER: &str = "omnibox_after";
/// How many times a topic may grow while a group still reads from before.
const MOST_EARLIER: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub topic: TopicId,
    /// The count that keys are spread over. The broker's may be higher already.
    pub partitions: i32,
    /// For each earlier count, oldest first, where its partitions ended when it was given up.
    earlier: Vec<Vec<i64>>,
}

/// A record with this waits until its group has come to this offset of another partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Barrier {
    pub partition: i32,
    pub offset: i64,
}

#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
impl Layout {
    pub(crate) fn new(topic: TopicId, partitions: i32) -> Self {
        Self { topic, partitions, earlier: Vec::new() }
    }

    /// Takes the end of each partition that the broker has, measured once nothing more is sent by the present count.
    pub(crate) fn grow(&mut self, mut ends: Vec<i64>) {
        let before = std::mem::replace(&mut self.partitions, ends.len() as i32);
        ends.truncate(before as usize);
        self.earlier.push(ends);
        self.earlier.drain(..self.earlier.len().saturating_sub(MOST_EARLIER));
    }

    /// What a relay that is new to this topic starts with: the fullest history of it among `others`, or else none.
    pub(crate) fn or_inherited(&self, others: Vec<Self>) -> Self {
        // Only an id shows that offsets are of this very topic.
        let is_ours = |other: &Self| other.topic.topic.is_some() && other.topic == self.topic;
        let fullest =
            others.into_iter().filter(is_ours).max_by_key(|other| (other.earlier.len(), other.partitions));
        fullest.unwrap_or_else(|| self.clone())
    }

    /// A key's partition, and the header that its records need if it has had another. `among` gives its partition for a count.
    pub(crate) fn place(&self, among: impl Fn(i32) -> i32) -> (i32, Option<(&'static str, String)>) {
        let (own, mut header) = (among(self.partitions), None);
        for ends in &self.earlier {
            let partition = among(ends.len() as i32);
            if let Some(end) = ends.get(partition as usize).filter(|end| partition != own && **end > 0) {
                let text =
                    header.get_or_insert_with(|| self.topic.topic.unwrap_or_default().simple().to_string());
                let _a_string_takes_it = write!(text, " {partition}:{end}");
            }
        }
        (own, header.map(|text| (AFTER, text)))
    }
}

#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
impl Barrier {
    /// Those of a record in this topic. A copy in another has none, since its offsets are others.
    pub(crate) fn all_of(record: &Record, topic: Option<Uuid>) -> impl Iterator<Item = Self> {
        let stated = record.headers.get(AFTER).and_then(|text| text.split_once(' '));
        let ours = stated.filter(|(id, _)| Uuid::try_parse(id) == Ok(topic.unwrap_or_default()));
        ours.into_iter().flat_map(|(_, all)| all.split(' ')).filter_map(|each| {
            let (partition, offset) = each.split_once(':')?;
            Some(Self { partition: partition.parse().ok()?, offset: offset.parse().ok()? })
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_record_waits_for_every_other_partition_that_its_key_has_had(
            added in prop::collection::vec(1..5, 0..=MOST_EARLIER),
            hash in 0..i32::MAX,
        ) {
            let id = Some(Uuid::from_u128(7));
            let (mut layout, mut had) = (Layout::new(TopicId { topic: id, ..TopicId::default() }, 2), Vec::new());
            for (offset, more) in (1..).zip(added) {
                had.push(Barrier { partition: hash % layout.partitions, offset });
                layout.grow(vec![offset; (layout.partitions + more) as usize]);
            }
            let (own, header) = layout.place(|count| hash % count);
            let record = header.into_iter().fold(Record::new("a", "1"), |record, (name, text)| record.with_header(name, text));
            had.retain(|barrier| barrier.partition != own);
            prop_assert_eq!(Vec::from_iter(Barrier::all_of(&record, id)), had);
            prop_assert_eq!(Barrier::all_of(&record, Some(Uuid::from_u128(8))).count(), 0);
        }
    }
}
