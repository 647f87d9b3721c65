//! Which messages may run now: one per key, in turn, and only probes while a downstream is out.
//!
//! The buffer is shared by all keys. Arrivals that fill it while workers have nothing to do are stored.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    pin::pin,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    job::{BUFFER_BYTES, Job, LEAST_WEIGHT, Pass, Queued, Running, Stored},
    outages::Outages,
};
use crate::{message::Lane, router::RouteId};

pub(super) const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const CROWDED: usize = BUFFER_BYTES / 4 * 3;
/// A key that is quicker than this frees the buffer about as fast as storing it would.
const SLOW: Duration = Duration::from_millis(25);
/// While both kinds are ready, one job in this many is a stored message.
const STORED_TURN: usize = 4;

pub(super) struct Board {
    state: Mutex<State>,
    more: Notify,
}

#[derive(Default)]
struct State {
    workers: usize,
    /// Each key that has an arrival ready, parked or running.
    lanes: HashMap<Lane, Line>,
    ready: VecDeque<Queued>,
    stored: VecDeque<Stored>,
    turns: usize,
    /// Of the arrivals that have not begun.
    weight: usize,
    outages: Outages,
}

#[derive(Default)]
struct Line {
    behind: VecDeque<Queued>,
    /// How long its messages have taken lately.
    pace: Duration,
}

impl State {
    fn pop(&mut self) -> Option<Job> {
        self.turns = (self.turns + 1) % STORED_TURN;
        let stored_first = self.turns == 0 && !self.stored.is_empty();
        let arrived = if stored_first { None } else { self.pop_arrival() };
        arrived.map(Job::Arrived).or_else(|| self.stored.pop_front().map(Job::Stored))
    }

    fn pop_arrival(&mut self) -> Option<Running> {
        loop {
            if self.ready.is_empty() && self.weight >= CROWDED && self.outages.hinder_others() {
                self.store_parked();
            }
            let mut next = self.ready.pop_front()?;
            if next.is_ours() {
                let Some(free) = self.outages.park(next) else { continue };
                next = free;
            }
            self.weight -= next.weight;
            let next = Running::begin(next);
            if next.is_ours() {
                return Some(next);
            }
            self.move_on(next.lane);
        }
    }

    fn store_parked(&mut self) {
        for parked in self.outages.unpark() {
            let behind = self.lanes.get_mut(&parked.lane).into_iter().flat_map(|line| &mut line.behind);
            behind.for_each(|each| each.pass = Pass::Overflow);
            self.ready.push_back(Queued { pass: Pass::Overflow, ..parked });
        }
    }

    /// Between two messages of a key, since one that is running cannot have others stored behind it.
    fn store_if_slow(&mut self, ran: &Running) {
        let (starved, share) =
            (self.weight >= CROWDED && self.lanes.len() < self.workers, CROWDED / self.workers);
        let Some(Line { behind, pace }) = self.lanes.get_mut(&ran.lane) else { return };
        *pace = (*pace * 7 + ran.since.elapsed()) / 8;
        if starved && *pace >= SLOW && behind.iter().map(|each| each.weight).sum::<usize>() >= share {
            // A handler of batches would get its stored messages one by one.
            let single = |each: &&mut Queued| each.rules.is_some_and(|rules| rules.batch_size.is_none());
            behind.iter_mut().filter(single).for_each(|each| each.pass = Pass::Overflow);
        }
    }

    fn release(&mut self, ran: Option<&Running>, next: Option<Stored>) {
        if let Some(ran) = ran {
            self.store_if_slow(ran);
            self.move_on(ran.lane);
        }
        self.stored.extend(next);
    }

    fn move_on(&mut self, lane: Lane) {
        if let Entry::Occupied(mut line) = self.lanes.entry(lane) {
            match line.get_mut().behind.pop_front() {
                Some(next) => self.ready.push_back(next),
                None => drop(line.remove()),
            }
        }
    }
}

impl Board {
    pub(super) fn new(workers: usize) -> Self {
        Self { state: Mutex::new(State { workers, ..State::default() }), more: Notify::new() }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let changed = change(&mut state);
        // One worker is woken, and wakes the next as it takes its job.
        if !state.ready.is_empty() || !state.stored.is_empty() {
            self.more.notify_one();
        }
        changed
    }

    pub(super) fn submit(&self, arrivals: Vec<Queued>) {
        self.change(|state| {
            for queued in arrivals {
                state.weight += queued.weight;
                match state.lanes.entry(queued.lane) {
                    Entry::Occupied(mut line) => line.get_mut().behind.push_back(queued),
                    Entry::Vacant(free) => {
                        free.insert(Line::default());
                        state.ready.push_back(queued);
                    }
                }
            }
        });
    }

    pub(super) fn submit_stored(&self, stored: Stored) {
        self.change(|state| state.stored.push_back(stored));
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

    /// Lets the next message of an arrival's key run, or a stored lane's next head.
    pub(super) fn release(&self, ran: Option<&Running>, next: Option<Stored>) {
        self.change(|state| state.release(ran, next));
    }

    /// Like [`Self::release`], and takes whichever job is first.
    pub(super) fn finish(&self, ran: Option<&Running>, next: Option<Stored>) -> Option<Job> {
        self.change(|state| {
            state.release(ran, next);
            state.pop()
        })
    }

    /// Takes the first job if it is an arrival that is `wanted`, and no other needs a turn or a look.
    pub(super) fn take_ahead<T>(&self, wanted: impl Fn(&Queued) -> Option<T>) -> Option<(Running, T)> {
        let State { ready, stored, weight, outages, .. } = &mut *self.state.lock();
        let plain = stored.is_empty() && outages.all().next().is_none();
        let found = ready.front().filter(|_| plain).and_then(wanted)?;
        let next = ready.pop_front()?;
        *weight -= next.weight;
        Some((Running::begin(next), found))
    }

    pub(super) fn put_back(&self, untried: Running) {
        self.change(|state| {
            state.weight += untried.weight;
            state.ready.push_front(untried.cancel());
        });
    }

    /// Whether as much is waiting as a batch of this many small messages.
    pub(super) fn has_enough_for(&self, size: usize) -> bool {
        self.state.lock().weight >= CROWDED.min((size - 1) * LEAST_WEIGHT)
    }

    /// Takes up to `limit` more arrivals that are `wanted`, to run with the one that runs on `lane`: those behind
    /// it, and ready ones with those behind them. The keys of all of them are the caller's to finish.
    pub(super) fn gather(&self, lane: Lane, limit: usize, wanted: impl Fn(&Queued) -> bool) -> Vec<Running> {
        let State { lanes, ready, weight, .. } = &mut *self.state.lock();
        let (mut lane, mut gathered, mut passed_over) = (Some(lane), Vec::new(), Vec::new());
        while gathered.len() < limit {
            let line = lane.and_then(|lane| lanes.get_mut(&lane));
            let next = match line.and_then(|line| line.behind.pop_front_if(|next| wanted(next))) {
                Some(next) => next,
                None if passed_over.len() >= limit => break,
                None => match ready.pop_front() {
                    Some(next) if wanted(&next) => next,
                    Some(other) => {
                        passed_over.push(other);
                        lane = None;
                        continue;
                    }
                    None => break,
                },
            };
            lane = Some(next.lane);
            *weight -= next.weight;
            gathered.push(Running::begin(next));
        }
        passed_over.into_iter().rev().for_each(|other| ready.push_front(other));
        gathered
    }

    /// Lets the next messages of these keys run.
    pub(super) fn finish_all(&self, lanes: impl IntoIterator<Item = Lane>) {
        self.change(|state| lanes.into_iter().for_each(|lane| state.move_on(lane)));
    }

    /// Whether this handler gets only probes.
    pub(super) fn is_out(&self, route: RouteId) -> bool {
        self.state.lock().outages.is_out(route)
    }

    pub(super) fn all_out(&self) -> Vec<RouteId> {
        self.state.lock().outages.all().collect()
    }

    /// Returns whether this failure begins an outage.
    pub(super) fn failed_transiently(&self, route: RouteId, lane: Lane) -> bool {
        self.state.lock().outages.failed(route, lane)
    }

    pub(super) fn succeeded(&self, route: RouteId) {
        let mut state = self.state.lock();
        let parked = state.outages.succeeded(route);
        if !parked.is_empty() {
            state.ready.extend(parked);
            self.more.notify_one();
        }
    }

    /// Has parked arrivals looked at again.
    pub(super) fn unpark(&self) {
        self.change(|state| state.ready.extend(state.outages.unpark()));
    }

    /// Lets parked arrivals through one by one: the oldest and the newest in turn, so that a healthy key
    /// is found even behind many that keep failing.
    pub(super) async fn probe(&self) -> ! {
        let mut newest = false;
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            newest = !newest;
            self.change(|state| state.ready.extend(state.outages.probes(newest)));
        }
    }
}
