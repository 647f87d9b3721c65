//! Which handlers seem to have lost a downstream, and the arrivals that wait for it in memory.

use std::collections::{HashMap, HashSet, VecDeque};

use super::job::{Pass, Queued};
use crate::{message::Lane, retry::OUTAGE_KEYS, router::RouteId};

#[derive(Default)]
pub(super) struct Outages {
    failing: HashMap<RouteId, Failing>,
    /// The handler that succeeded last, unless room has been made since.
    healthy: Option<RouteId>,
}

#[derive(Default)]
struct Failing {
    keys: HashSet<Lane>,
    /// Running these would only copy the topic into the database.
    parked: VecDeque<Queued>,
}

impl Failing {
    fn is_out(&self) -> bool {
        self.keys.len() >= OUTAGE_KEYS
    }
}

impl Outages {
    pub(super) fn is_out(&self, route: RouteId) -> bool {
        self.failing.get(&route).is_some_and(Failing::is_out)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = RouteId> {
        self.failing.iter().filter(|(_, failing)| failing.is_out()).map(|(route, _)| *route)
    }

    /// Returns whether this failure begins an outage.
    pub(super) fn failed(&mut self, route: RouteId, lane: Lane) -> bool {
        let failing = self.failing.entry(route).or_default();
        !failing.is_out() && failing.keys.insert(lane) && failing.is_out()
    }

    /// Returns the arrivals that waited for this.
    pub(super) fn succeeded(&mut self, route: RouteId) -> VecDeque<Queued> {
        self.healthy = Some(route);
        self.failing.remove(&route).unwrap_or_default().parked
    }

    /// Gives the arrival back unless its handler is out.
    pub(super) fn park(&mut self, queued: Queued) -> Option<Queued> {
        let rules = queued.rules.filter(|_| queued.pass == Pass::Ordinary);
        match rules.and_then(|rules| self.failing.get_mut(&rules.route)) {
            Some(failing) if failing.is_out() => {
                failing.parked.push_back(queued);
                None
            }
            _ => Some(queued),
        }
    }

    pub(super) fn unpark(&mut self) -> impl Iterator<Item = Queued> {
        self.failing.values_mut().flat_map(|failing| failing.parked.drain(..))
    }

    /// Whether parked arrivals may be standing in the way of a handler that works. Each success says so once,
    /// so storing ends as soon as it lets nothing healthy through.
    pub(super) fn hinder_others(&mut self) -> bool {
        self.failing.values().any(|failing| !failing.parked.is_empty())
            && self.healthy.take().is_some_and(|route| !self.is_out(route))
    }

    /// One parked arrival of each handler.
    pub(super) fn probes(&mut self, newest: bool) -> impl Iterator<Item = Queued> {
        self.failing.values_mut().filter_map(move |Failing { parked, .. }| {
            let probe = if newest { parked.pop_back() } else { parked.pop_front() };
            Some(Queued { pass: Pass::Probe, ..probe? })
        })
    }
}
