//! Which messages may run now: one per key, in turn, and only probes while a downstream is out.

use std::{
    collections::{HashMap, HashSet, VecDeque, hash_map::Entry},
    convert::Infallible,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::job::{Arrival, Job, Running, Stored};
use crate::message::{Lane, Message};

/// Transient failures on this many keys, with no success between them, are taken for an outage.
const OUTAGE_KEYS: usize = 16;
pub(super) const PROBE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Board {
    state: Mutex<State>,
    more: Notify,
}

enum Ready {
    Arrived(Arrival),
    Probe(Arrival),
    Stored(Stored),
}

#[derive(Default)]
struct State {
    /// For each key that has an arrival ready, parked or running: those behind it.
    lanes: HashMap<Lane, VecDeque<Arrival>>,
    ready: VecDeque<Ready>,
    /// Arrivals that the outage keeps back. Running them would only copy the topic into the database.
    parked: VecDeque<Arrival>,
    /// The keys, and the topics and types, that have failed transiently since the last success.
    failing_keys: HashSet<Lane>,
    failing_types: HashSet<(Arc<str>, String)>,
}

impl State {
    fn is_outage(&self) -> bool {
        self.failing_keys.len() >= OUTAGE_KEYS
    }

    fn keeps_back(&self, message: &Message) -> bool {
        self.is_outage() && self.failing_types.contains(&type_of(message))
    }

    fn pop(&mut self) -> Option<Job> {
        loop {
            let (arrival, probe) = match self.ready.pop_front()? {
                Ready::Stored(stored) => return Some(Job::Stored(stored)),
                Ready::Arrived(arrival) => (arrival, false),
                Ready::Probe(arrival) => (arrival, true),
            };
            let arrival = Running::begin(arrival);
            if arrival.receipt.is_withdrawn() {
                self.move_on(arrival.message.lane);
            } else if !probe && self.keeps_back(&arrival.message) {
                self.parked.push_back(arrival.arrival);
            } else {
                return Some(Job::Arrived(arrival));
            }
        }
    }

    fn move_on(&mut self, lane: Lane) {
        if let Entry::Occupied(mut behind) = self.lanes.entry(lane) {
            match behind.get_mut().pop_front() {
                Some(next) => self.ready.push_back(Ready::Arrived(next)),
                None => drop(behind.remove()),
            }
        }
    }
}

fn type_of(message: &Message) -> (Arc<str>, String) {
    (message.record.topic.clone(), message.event_type.clone())
}

impl Board {
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let changed = change(&mut state);
        // One worker is woken, and wakes the next as it takes its job.
        if !state.ready.is_empty() {
            self.more.notify_one();
        }
        changed
    }

    pub(super) fn submit(&self, arrival: Arrival) {
        self.change(|state| match state.lanes.entry(arrival.message.lane) {
            Entry::Occupied(mut behind) => behind.get_mut().push_back(arrival),
            Entry::Vacant(free) => {
                free.insert(VecDeque::new());
                state.ready.push_back(Ready::Arrived(arrival));
            }
        });
    }

    pub(super) fn submit_stored(&self, stored: Stored) {
        self.change(|state| state.ready.push_back(Ready::Stored(stored)));
    }

    pub(super) async fn next(&self) -> Job {
        loop {
            let mut more = pin!(self.more.notified());
            more.as_mut().enable();
            match self.change(State::pop) {
                Some(job) => return job,
                None => more.await,
            }
        }
    }

    /// Lets the next message of an arrival's key run, or a stored lane's next head, and takes whichever job is first.
    pub(super) fn finish(&self, arrived: Option<Lane>, next: Option<Stored>) -> Option<Job> {
        self.change(|state| {
            if let Some(lane) = arrived {
                state.move_on(lane);
            }
            state.ready.extend(next.map(Ready::Stored));
            state.pop()
        })
    }

    /// Takes up to `limit` more arrivals that are `wanted`, to run with the one that runs on `lane`: those behind
    /// it, and ready ones with those behind them. The keys of all of them are the caller's to finish.
    pub(super) fn gather(&self, lane: Lane, limit: usize, wanted: impl Fn(&Arrival) -> bool) -> Vec<Running> {
        let mut state = self.state.lock();
        let mut gathered = Vec::new();
        if state.is_outage() {
            return gathered;
        }
        let State { lanes, ready, .. } = &mut *state;
        let (mut lane, mut passed_over) = (Some(lane), Vec::new());
        while gathered.len() < limit {
            let behind = lane.and_then(|lane| lanes.get_mut(&lane));
            let next = match behind.and_then(|behind| behind.pop_front_if(|next| wanted(next))) {
                Some(next) => next,
                None if passed_over.len() >= limit => break,
                None => match ready.pop_front() {
                    Some(Ready::Arrived(next)) if wanted(&next) => next,
                    Some(other) => {
                        passed_over.push(other);
                        lane = None;
                        continue;
                    }
                    None => break,
                },
            };
            lane = Some(next.message.lane);
            gathered.push(Running::begin(next));
        }
        passed_over.into_iter().rev().for_each(|other| ready.push_front(other));
        gathered
    }

    /// Lets the next messages of these keys run.
    pub(super) fn finish_all(&self, lanes: impl IntoIterator<Item = Lane>) {
        self.change(|state| lanes.into_iter().for_each(|lane| state.move_on(lane)));
    }

    /// Whether an outage allows only probes of this message's type.
    pub(super) fn keeps_back(&self, message: &Message) -> bool {
        self.state.lock().keeps_back(message)
    }

    pub(super) fn failed_transiently(&self, message: &Message) {
        let mut state = self.state.lock();
        state.failing_types.insert(type_of(message));
        if !state.is_outage() && state.failing_keys.insert(message.lane) && state.is_outage() {
            tracing::warn!(
                "many keys have failed transiently: taking one new message a second until one succeeds"
            );
        }
    }

    pub(super) fn succeeded(&self) {
        let mut state = self.state.lock();
        if !state.failing_keys.is_empty() {
            state.failing_keys.clear();
            state.failing_types.clear();
            drop(state);
            self.unpark();
        }
    }

    /// Has parked arrivals looked at again.
    pub(super) fn unpark(&self) {
        self.change(|state| state.ready.extend(state.parked.drain(..).map(Ready::Arrived)));
    }

    /// Lets parked arrivals through one by one: the oldest and the newest in turn, so that a healthy key
    /// is found even behind many that keep failing.
    pub(super) async fn probe(&self) -> Infallible {
        let mut newest = false;
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            newest = !newest;
            self.change(|state| {
                let probe = if newest { state.parked.pop_back() } else { state.parked.pop_front() };
                state.ready.extend(probe.map(Ready::Probe));
            });
        }
    }
}
