//! Fixed-size names for keys and message ids, which may be of any length. They are stored: never change them.

use sha2::{Digest, Sha256};
use uuid::Uuid;

/// The line that a message stands in: one per topic and key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Lane(pub Uuid);

impl Lane {
    /// Where this lane's messages are stored while they hold no key, so that they can still be found by it.
    pub(crate) fn aside(self) -> Self {
        Self(Uuid::from_u128(!self.0.as_u128()))
    }

    /// A message without a key gets a lane of its own, so it never waits for another.
    pub(crate) fn of(topic: &str, key: Option<&[u8]>, id: Uuid) -> Self {
        key.map_or_else(
            || Self(digest(&[topic.as_bytes(), b"", id.as_bytes()])),
            |key| Self::keyed(topic, key),
        )
    }

    pub(crate) fn keyed(topic: &str, key: &[u8]) -> Self {
        Self(digest(&[topic.as_bytes(), key]))
    }
}

/// What a message id is marked as. A UUID stands for itself, so that version 7 ids fill the index in order.
pub(crate) fn mark_of(id: &[u8]) -> Uuid {
    match Uuid::try_parse_ascii(id) {
        Ok(uuid) if id.len() == uuid::fmt::Hyphenated::LENGTH => uuid,
        _ => digest(&[id]),
    }
}

/// The first half of the SHA-256 of the parts, each behind its length.
pub(crate) fn digest(parts: &[&[u8]]) -> Uuid {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u32).to_be_bytes());
        hash.update(part);
    }
    let mut half = [0; 16];
    half.copy_from_slice(&hash.finalize()[..16]);
    Uuid::from_bytes(half)
}
