//! A group's offset on the broker, and what we note beside it.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Commit {
    pub offset: i64,
    /// `None` if another program has committed it, or an operator has set it.
    pub note: Option<Note>,
}

/// A commit's metadata, which outlasts a restore of the database. A mirror that translates offsets copies it as it is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Note {
    /// A digest of the ids of the topic that the offsets here are of.
    #[serde(rename = "omnibox_topic")]
    pub topic: Uuid,
    pub offset: i64,
    /// Where the group first read. -1 is the beginning.
    pub began_at: i64,
    /// Sets the group apart from one of its name that has been retired.
    pub retirement: i64,
}
