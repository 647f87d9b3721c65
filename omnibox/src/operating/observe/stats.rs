//! What a running service has done.

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use chrono::{DateTime, Utc};
use metrics::{Counter, Histogram, IntoF64};
use parking_lot::Mutex;

use super::{Labels, Metric};
use crate::{message::Message, store::Role};

/// Live counts of what this process has done since it was built, over all its relays and groups.
#[derive(Clone, Default)]
pub struct Stats(Arc<Counts>);

#[derive(Default)]
pub(crate) struct Counts {
    pub relayed: Tally,
    pub handled: Tally,
    pub duplicates: Tally,
    pub skipped: Tally,
    pub stale: Tally,
    pub failures: Tally,
    labels: Labels,
    latency: Option<Histogram>,
    /// By handler.
    durations: Mutex<HashMap<String, Histogram>>,
}

/// The process's count, and one queue's metric.
#[derive(Default)]
pub(crate) struct Tally(Arc<AtomicU64>, Option<Counter>);

impl Tally {
    pub(crate) fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
        self.1.as_ref().inspect(|metric| metric.increment(count as u64));
    }
}

/// Worked out only if there is a recorder to take it.
struct Latency<'a>(&'a Message, DateTime<Utc>);

impl IntoF64 for Latency<'_> {
    fn into_f64(self) -> f64 {
        (self.1 - self.0.published_at()).to_std().unwrap_or_default().as_secs_f64()
    }
}

impl Counts {
    /// Notes that these messages' effects have just been committed.
    pub(crate) fn committed<'m>(&self, messages: impl ExactSizeIterator<Item = &'m Message>) {
        self.handled.add(messages.len());
        let (Some(latency), now) = (&self.latency, Utc::now()) else { return };
        for message in messages {
            latency.record(Latency(message, now));
        }
    }

    pub(crate) fn called(&self, handler: &str, took: Duration) {
        let mut durations = self.durations.lock();
        match durations.get(handler) {
            Some(known) => known.record(took),
            None => {
                let new = Metric::DURATION.histogram(&self.labels.and("handler", handler));
                durations.entry(handler.into()).or_insert(new).record(took);
            }
        }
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

    /// The same counts, which also feed one queue's metrics.
    pub(crate) fn of_queue(&self, role: Role, labels: Labels) -> Self {
        let (all, is_group) = (self.counts(), role == Role::Group);
        let outcome = |tally: &Tally, name, applies: bool| {
            Tally(tally.0.clone(), applies.then(|| Metric::MESSAGES.counter(&labels.and("outcome", name))))
        };
        Self(Arc::new(Counts {
            relayed: Tally(all.relayed.0.clone(), (!is_group).then(|| Metric::RELAYED.counter(&labels))),
            handled: outcome(&all.handled, "handled", is_group),
            duplicates: outcome(&all.duplicates, "duplicate", is_group),
            skipped: outcome(&all.skipped, "skipped", is_group),
            stale: outcome(&all.stale, "stale", is_group),
            failures: outcome(&all.failures, "failed", true),
            latency: is_group.then(|| Metric::LATENCY.histogram(&labels)),
            durations: Mutex::default(),
            labels,
        }))
    }
}

impl fmt::Debug for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stats")
            .field("relayed", &self.relayed())
            .field("handled", &self.handled())
            .field("duplicates", &self.duplicates())
            .field("skipped", &self.skipped())
            .field("stale", &self.stale())
            .field("failures", &self.failures())
            .finish()
    }
}
