//! Where a group stands in a topic, and whether that still means anything on the broker.

use std::collections::HashMap;

use uuid::Uuid;

/// A place between two records of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    /// Of the next record. -1 is the beginning, wherever that is.
    pub offset: i64,
    /// Of the record before it. By this the broker tells whether it has been truncated below the offset.
    pub leader_epoch: Option<i32>,
}

impl Position {
    pub(crate) const BEGINNING: Self = Self::at(-1);

    pub(crate) const fn at(offset: i64) -> Self {
        Self { offset, leader_epoch: None }
    }
}

/// What tells a topic from another that has its name in the code. A part is `None` where the broker has not told.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TopicId {
    pub cluster: Option<String>,
    /// Its name there, which a prefix or a mapping can change.
    pub name: Option<String>,
    pub topic: Option<Uuid>,
}

/// How the topic on the broker relates to the one that a group has been reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Continuity {
    Same,
    /// It has been deleted and created again.
    Recreated,
    /// It is on another cluster, or has another name there.
    Moved,
}

/// What the database has of a group's reading of one topic.
#[derive(Clone, Debug, Default)]
pub(crate) struct Saved {
    pub id: TopicId,
    pub positions: HashMap<i32, Position>,
}

impl Saved {
    pub(crate) fn continuity(&self, found: &TopicId) -> Continuity {
        fn differ<T: PartialEq>(saved: &Option<T>, found: &Option<T>) -> bool {
            saved.is_some() && found.is_some() && saved != found
        }
        if differ(&self.id.cluster, &found.cluster) || differ(&self.id.name, &found.name) {
            Continuity::Moved
        } else if differ(&self.id.topic, &found.topic) {
            Continuity::Recreated
        } else {
            Continuity::Same
        }
    }

    /// How far the group has come in a partition of the topic that the broker has now, where it has committed this.
    pub(crate) fn position(&self, found: &TopicId, partition: i32, committed: Option<i64>) -> Position {
        let adopted = committed.map(Position::at);
        match self.continuity(found) {
            Continuity::Same => self.positions.get(&partition).copied().or(adopted).unwrap_or(
                // A topic's partitions are all saved with its id, so this one is new, and all of it is the group's.
                if self.id.topic.is_some() { Position::at(0) } else { Position::BEGINNING },
            ),
            // A member that had not noticed yet may have committed offsets of the old one.
            Continuity::Recreated => Position::at(0),
            Continuity::Moved => adopted.unwrap_or(Position::BEGINNING),
        }
    }
}
