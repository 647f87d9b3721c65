//! Which downstreams seem to be out, and the keys that are parked until they are back.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use super::Key;
use crate::{message::Lane, retry::OUTAGE_KEYS};

/// Parts that have failed without being out are forgotten beyond this many.
const MOST_FAILING: usize = 10_000;

/// What a route calls, which can be out.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Downstream {
    pub route: usize,
    /// What can be out by itself: a handler's tenant, or a relay's topic. `None` is the whole.
    pub part: Option<Arc<str>>,
}

impl Downstream {
    pub(in crate::dispatch) fn whole(&self) -> Self {
        Self { route: self.route, part: None }
    }
}

/// A part is out once enough keys have failed, and the whole once enough parts, or keys of no part, have.
#[derive(PartialEq, Eq, Hash)]
enum Failed {
    Key(Lane),
    Part(Arc<str>),
}

pub(in crate::dispatch) struct Outages {
    routes: usize,
    /// What has failed since each one's last success.
    failing: HashMap<Downstream, HashSet<Failed>>,
    /// Those that are out. Running their keys would only copy the topic into the database.
    out: HashMap<Downstream, VecDeque<Key>>,
    parked: usize,
    probes_newest: bool,
}

impl Outages {
    pub(super) fn new(routes: usize) -> Self {
        Self { routes, failing: HashMap::new(), out: HashMap::new(), parked: 0, probes_newest: false }
    }

    pub(super) fn has_failures(&self) -> bool {
        !self.failing.is_empty() || !self.out.is_empty()
    }

    pub(super) fn has_parked(&self) -> bool {
        self.parked > 0
    }

    /// This downstream if it is out, or else its whole if that is.
    pub(in crate::dispatch) fn out(&self, downstream: &Downstream) -> Option<&Downstream> {
        let find = |wanted: &Downstream| self.out.get_key_value(wanted).map(|(found, _)| found);
        (!self.out.is_empty()).then(|| find(downstream).or_else(|| find(&downstream.whole())))?
    }

    pub(in crate::dispatch) fn all(&self) -> Vec<Downstream> {
        let mut all = Vec::from_iter(self.out.keys().cloned());
        all.sort_unstable();
        all
    }

    /// Returns whether this failure begins an outage.
    pub(super) fn failed(&mut self, downstream: &Downstream, lane: Lane) -> bool {
        if self.failing.len() > MOST_FAILING {
            self.failing.retain(|failing, _| failing.part.is_none());
        }
        let of_whole = downstream.part.clone().map(|part| (downstream.whole(), Failed::Part(part)));
        let before = self.out.len();
        for (downstream, failed) in of_whole.into_iter().chain([(downstream.clone(), Failed::Key(lane))]) {
            if !self.out.contains_key(&downstream) {
                let all = self.failing.entry(downstream.clone()).or_default();
                if all.insert(failed) && all.len() == OUTAGE_KEYS {
                    self.failing.remove(&downstream);
                    self.out.insert(downstream, VecDeque::new());
                }
            }
        }
        self.out.len() > before
    }

    /// Returns the keys that waited for this.
    pub(super) fn succeeded(&mut self, downstream: &Downstream) -> Vec<Key> {
        let mut freed = Vec::new();
        for each in [downstream, &downstream.whole()] {
            self.failing.remove(each);
            freed.extend(self.out.remove(each).unwrap_or_default());
        }
        self.parked -= freed.len();
        freed
    }

    /// Keeps the key if this downstream is out, and returns whether it has.
    pub(super) fn park(&mut self, downstream: &Downstream, key: Key) -> bool {
        let Some(out) = self.out(downstream).cloned() else { return false };
        self.out.entry(out).or_default().push_back(key);
        self.parked += 1;
        true
    }

    pub(super) fn unpark(&mut self) -> Vec<Key> {
        self.parked = 0;
        self.out.values_mut().flat_map(|parked| parked.drain(..)).collect()
    }

    /// Whether keys are parked, and messages that have not been read yet could run.
    pub(super) fn may_hinder_others(&self) -> bool {
        self.has_parked() && self.out.keys().filter(|out| out.part.is_none()).count() < self.routes
    }

    /// One parked key of each: the oldest and the newest in turn, so that a healthy one is found behind many that fail.
    pub(super) fn probes(&mut self) -> Vec<Key> {
        self.probes_newest = !self.probes_newest;
        let take = if self.probes_newest { VecDeque::pop_back } else { VecDeque::pop_front };
        let probes = Vec::from_iter(self.out.values_mut().filter_map(take));
        self.parked -= probes.len();
        probes
    }
}
