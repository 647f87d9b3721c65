//! What a broker says of a topic.

use crate::message::{Commit, TopicId};

/// A topic's offsets. It has no partitions if it is missing or forbidden.
#[derive(Default)]
pub(crate) struct TopicOffsets {
    pub id: TopicId,
    pub partitions: Vec<Extent>,
}

/// The offsets that a partition has.
pub(crate) struct Extent {
    pub number: i32,
    pub low: i64,
    /// After its last record.
    pub high: i64,
    /// Of the first record that was sent at the time asked about or later; `high` if there is none.
    pub first_since: i64,
    pub committed: Option<Commit>,
}

/// A topic of which a member has been given partitions.
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub(crate) struct AssignedTopic {
    pub name: String,
    pub id: TopicId,
    /// Each of its partitions, those of other members included, with the group's offset on the broker.
    pub committed: Vec<(i32, Option<Commit>)>,
}

/// How a topic is set up. It has no partitions if it is missing or forbidden.
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub(crate) struct TopicFacts {
    pub brokers: usize,
    pub partitions: usize,
    /// Of the partition that has the fewest replicas.
    pub replication: usize,
    /// `None` if the broker would not tell.
    pub settings: Option<TopicSettings>,
}

#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub(crate) struct TopicSettings {
    /// -1 is for ever.
    pub retention_ms: i64,
    pub compacted: bool,
    pub min_in_sync: usize,
    pub unclean_election: bool,
}
