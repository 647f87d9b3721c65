//! Which keys may have a stored event, in bounded memory. The database has the last word.

use std::collections::{HashMap, HashSet};

use uuid::Uuid;

use crate::message::Lane;

/// Of a Bloom filter, which takes 8 MiB. With five million keys, one other key in a hundred is looked up.
const WORDS: usize = 1 << 20;
/// It cannot forget, so it is loaded anew after this many keys have been added.
const MOST_ADDED: usize = 1_000_000;
const MOST_FREE: usize = 100_000;
/// How many are loaded at a time.
pub(in crate::relaying) const LOAD_STEP: usize = 20_000;

pub(in crate::relaying) struct Holds {
    /// Empty while no key has been held.
    bits: Vec<u64>,
    added: usize,
    /// Keys above this have not been loaded yet.
    loaded_to: Option<Lane>,
    /// Keys that were looked up, and were not held. Only the leader holds one.
    free: HashSet<Lane>,
    /// How many of each key's events are about to be stored.
    unsaved: HashMap<Lane, usize>,
}

/// A lane is a digest, so its own bits serve as the hashes.
fn places(lane: Lane) -> (usize, u64) {
    let (word, bits) = lane.0.as_u64_pair();
    (word as usize % WORDS, (0..4).fold(0, |mask, at| mask | 1 << (bits >> (6 * at) & 63)))
}

impl Holds {
    pub(super) fn new() -> Self {
        let (bits, added, free, unsaved) = Default::default();
        Self { bits, added, loaded_to: Some(Lane(Uuid::nil())), free, unsaved }
    }

    pub(super) fn may_hold(&self, lane: Lane) -> bool {
        let (word, mask) = places(lane);
        let is_among = self.bits.get(word).is_some_and(|word| word & mask == mask);
        self.is_unsaved(lane)
            || (is_among || self.loaded_to.is_some_and(|last| lane > last)) && !self.free.contains(&lane)
    }

    pub(super) fn is_unsaved(&self, lane: Lane) -> bool {
        !self.unsaved.is_empty() && self.unsaved.contains_key(&lane)
    }

    pub(super) fn set_free(&mut self, lane: Lane) {
        if self.free.len() >= MOST_FREE {
            self.free.clear();
        }
        self.free.insert(lane);
    }

    /// One of its events is to be stored.
    pub(super) fn hold(&mut self, lane: Lane) {
        self.free.remove(&lane);
        *self.unsaved.entry(lane).or_default() += 1;
    }

    /// That has been done.
    pub(super) fn saved(&mut self, lane: Lane) {
        if self.unsaved.get_mut(&lane).is_some_and(|count| std::mem::replace(count, *count - 1) == 1) {
            self.unsaved.remove(&lane);
        }
        self.added += usize::from(self.insert(lane));
        if self.added > MOST_ADDED {
            *self = Self { unsaved: std::mem::take(&mut self.unsaved), ..Self::new() };
        }
    }

    /// The key above which more are to be loaded.
    pub(in crate::relaying) fn loads_after(&self) -> Option<Lane> {
        self.loaded_to
    }

    /// Takes the next [`LOAD_STEP`] held keys, in order.
    pub(in crate::relaying) fn load(&mut self, held: &[Lane]) {
        held.iter().for_each(|lane| _ = self.insert(*lane));
        self.loaded_to = held.get(LOAD_STEP - 1).copied();
    }

    /// Returns whether it was new.
    fn insert(&mut self, lane: Lane) -> bool {
        if self.bits.is_empty() {
            self.bits = vec![0; WORDS];
        }
        let (word, mask) = places(lane);
        let before = self.bits[word];
        self.bits[word] |= mask;
        before & mask != mask
    }
}
