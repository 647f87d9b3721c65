//! Where a group stands in a topic, and whether that still means anything on the broker.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Commit, digest};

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
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

impl TopicId {
    pub(crate) fn continuity(&self, found: &Self) -> Continuity {
        fn differ<T: PartialEq>(saved: &Option<T>, found: &Option<T>) -> bool {
            saved.is_some() && found.is_some() && saved != found
        }
        if differ(&self.cluster, &found.cluster) || differ(&self.name, &found.name) {
            Continuity::Moved
        } else if differ(&self.topic, &found.topic) {
            Continuity::Recreated
        } else {
            Continuity::Same
        }
    }

    pub(crate) fn digest(&self) -> Uuid {
        let [cluster, name] =
            [&self.cluster, &self.name].map(|text| text.as_deref().unwrap_or_default().as_bytes());
        digest(&[cluster, name, self.topic.unwrap_or_default().as_bytes()])
    }
}

/// What the database has of a group's reading of one topic.
#[derive(Clone, Debug, Default)]
pub(crate) struct Saved {
    pub id: TopicId,
    pub partitions: HashMap<i32, SavedPartition>,
    /// As in a [`Note`](super::Note).
    pub retirement: i64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SavedPartition {
    pub position: Position,
    /// Where the group first read.
    pub began_at: i64,
    /// It has finished records there that have no id.
    pub has_unnamed: bool,
}

impl Saved {
    pub(crate) fn continuity(&self, found: &TopicId) -> Continuity {
        self.id.continuity(found)
    }

    /// How far the group has come in a partition of the topic that the broker has now, where it has committed this.
    pub(crate) fn position(&self, found: &TopicId, partition: i32, committed: Option<Commit>) -> Position {
        match (self.continuity(found), self.partitions.get(&partition)) {
            (Continuity::Same, Some(saved)) => saved.position,
            // A topic's partitions are all saved with its id, so this one is new, and all of it is the group's.
            (Continuity::Same, None) if self.id.topic.is_some() => Position::at(0),
            (Continuity::Same, None) => {
                committed.map_or(Position::BEGINNING, |commit| self.first(found, commit))
            }
            // A member that had not noticed yet may have committed offsets of the old one.
            (Continuity::Recreated, _) => Position::at(0),
            (Continuity::Moved, _) => {
                self.translated(found, partition, committed).unwrap_or(Position::BEGINNING)
            }
        }
    }

    pub(crate) fn began_at(&self, found: &TopicId, partition: i32, position: Position) -> i64 {
        match (self.continuity(found), self.partitions.get(&partition)) {
            (Continuity::Same, Some(saved)) => saved.began_at,
            (Continuity::Moved, _) => Position::BEGINNING.offset,
            _ => position.offset,
        }
    }

    /// Whether the group would have to read records again on a mirror that it could not know for copies.
    pub(crate) fn lacks_translation(
        &self,
        found: &TopicId,
        partition: i32,
        committed: Option<Commit>,
    ) -> bool {
        self.continuity(found) == Continuity::Moved
            && self.partitions.get(&partition).is_some_and(|saved| saved.has_unnamed)
            && self.translated(found, partition, committed).is_none()
    }

    /// Where the database knows nothing of a partition. If the commit is our own, it has lost all that the group did there.
    fn first(&self, found: &TopicId, Commit { offset, note }: Commit) -> Position {
        match note.filter(|note| note.retirement >= self.retirement) {
            None => Position::at(offset),
            Some(note) if note.topic == found.digest() => Position::at(note.began_at),
            Some(_) => Position::BEGINNING,
        }
    }

    /// The broker's offset on a topic that the group has moved to, unless that stands for more than the database has.
    fn translated(&self, found: &TopicId, partition: i32, committed: Option<Commit>) -> Option<Position> {
        let (Commit { offset, note }, saved) = (committed?, self.partitions.get(&partition));
        let is_covered = |note: super::Note| {
            note.topic != found.digest() && note.offset <= saved.map_or(0, |saved| saved.position.offset)
        };
        note.is_none_or(is_covered).then_some(Position::at(offset))
    }
}
