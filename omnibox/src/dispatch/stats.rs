//! What a running service has done.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

/// Live counts of what this process has done since it was built, over all its relays and groups.
#[derive(Clone, Debug, Default)]
pub struct Stats(Arc<Counts>);

#[derive(Debug, Default)]
pub(crate) struct Counts {
    pub relayed: Count,
    pub handled: Count,
    pub duplicates: Count,
    pub skipped: Count,
    pub stale: Count,
    pub failures: Count,
}

#[derive(Debug, Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub(crate) fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
    }
}

impl Stats {
    /// Events that the broker has acknowledged.
    pub fn relayed(&self) -> u64 {
        self.0.relayed.0.load(Relaxed)
    }

    /// Messages whose handler has succeeded, and whose effects are committed.
    pub fn handled(&self) -> u64 {
        self.0.handled.0.load(Relaxed)
    }

    /// Messages that had been handled or stored before.
    pub fn duplicates(&self) -> u64 {
        self.0.duplicates.0.load(Relaxed)
    }

    /// Messages that were ignored, filtered out or skipped by their handler, and tombstones that none asks for.
    pub fn skipped(&self) -> u64 {
        self.0.skipped.0.load(Relaxed)
    }

    /// Messages that their handler called stale.
    pub fn stale(&self) -> u64 {
        self.0.stale.0.load(Relaxed)
    }

    /// Failures of handlers and of sends that were retried from storage, transient ones included.
    pub fn failures(&self) -> u64 {
        self.0.failures.0.load(Relaxed)
    }

    pub(crate) fn counts(&self) -> &Counts {
        &self.0
    }
}
