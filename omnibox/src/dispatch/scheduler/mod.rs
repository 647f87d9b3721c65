//! Decides which messages run now: each key's in turn, keys side by side, batches where a handler takes them, and only
//! probes while a downstream is out. Messages that fill the buffer and cannot run are stored, so that others can.
//!
//! It does no I/O and reads no clock. A limit on when a message may run is asked in [`Scheduler::has_due`], and
//! charged in [`Scheduler::draw`].

mod outages;
mod shared;
#[cfg(test)]
mod tests;
mod unit;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::{Duration, Instant},
};

pub(crate) use outages::Downstream;
use outages::Outages;
pub(super) use shared::SharedScheduler;
pub(super) use unit::{Action, Key, Schedulable, Unit};

use crate::message::Lane;

/// What a group keeps in memory. When either is reached, the broker is asked for no more.
pub(crate) const BUFFER_BYTES: usize = 32 << 20;
const BUFFER_MESSAGES: usize = 10_000;
const LEAST_WEIGHT: usize = BUFFER_BYTES / BUFFER_MESSAGES;
const CROWDED: usize = BUFFER_BYTES / 4 * 3;

/// How long a batch waits to fill while another is running. With none running it does not wait.
const LINGER: Duration = Duration::from_millis(10);
/// How long a key's messages wait after others were stored, in which those can run and free the key.
const REST: Duration = Duration::from_millis(250);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Storing costs little beside a message that takes this long.
const SLOW_MESSAGE: Duration = Duration::from_millis(2);
const SLOW_BATCH: Duration = Duration::from_millis(250);
const MOST_STORED_TOGETHER: usize = 1000;

/// How much of the buffer a record of this size takes.
pub(crate) fn weight(size: usize) -> usize {
    size.clamp(LEAST_WEIGHT, BUFFER_BYTES)
}

/// The queues of keys whose first message may run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ready {
    Singles,
    Batches,
    Stored,
}

/// The order in which they are asked, turn by turn.
const TURNS: [[Ready; 3]; 4] = {
    use Ready::{Batches, Singles, Stored};
    let (singles_first, batches_first) = ([Singles, Batches, Stored], [Batches, Singles, Stored]);
    [singles_first, batches_first, singles_first, [Stored, Batches, Singles]]
};

/// A key's messages. The key is in one place at a time: ready, running, parked or resting.
struct Line<M> {
    /// Each with the most that its batch may hold.
    waiting: VecDeque<(M, usize)>,
    /// How many of the first are to be stored. The key rests after that.
    to_store: usize,
    rests: bool,
    /// Its first runs although its downstream is out.
    is_probe: bool,
    /// How long its messages have taken lately.
    pace: Duration,
}

impl<M: Schedulable> Line<M> {
    fn stores_first(&self) -> bool {
        let stores =
            |(first, _): &(M, _)| first.downstream().is_some() && (self.to_store > 0 || first.must_store());
        self.waiting.front().is_some_and(stores)
    }

    fn store_all(&mut self) {
        (self.to_store, self.rests) = (self.waiting.len(), true);
    }

    /// The downstream that its first is about to call, unless nothing is to keep it from that.
    fn calls(&self) -> Option<&Downstream> {
        let (first, _) = self.waiting.front()?;
        first.downstream().filter(|_| !self.is_probe && !self.stores_first() && !first.is_withdrawn())
    }
}

pub(super) struct Scheduler<M> {
    workers: usize,
    lines: HashMap<Key, Line<M>>,
    /// By [`Ready`].
    ready: [VecDeque<Key>; 3],
    turn: usize,
    resting: VecDeque<(Instant, Key)>,
    /// Of the messages in lines.
    weight: usize,
    outages: Outages,
    probe_at: Option<Instant>,
    batches_running: usize,
    /// One batch fills at a time. Left to themselves, idle workers would each take a few messages.
    is_filling: bool,
    linger_until: Option<Instant>,
    /// Keys that have made up much of a slow batch, and get batches of their own.
    slow: HashSet<Key>,
}

impl<M: Schedulable> Scheduler<M> {
    pub(super) fn new(workers: usize, routes: usize) -> Self {
        Self {
            workers,
            lines: HashMap::new(),
            ready: Default::default(),
            turn: 0,
            resting: VecDeque::new(),
            weight: 0,
            outages: Outages::new(routes),
            probe_at: None,
            batches_running: 0,
            is_filling: false,
            linger_until: None,
            slow: HashSet::new(),
        }
    }

    pub(super) fn add(&mut self, messages: impl IntoIterator<Item = M>) {
        for message in messages {
            let (key, limit, mut is_new) = (message.key(), message.batch_size(), false);
            self.weight += message.weight();
            let line = self.lines.entry(key).or_insert_with(|| {
                is_new = true;
                let waiting = VecDeque::with_capacity(1);
                Line { waiting, to_store: 0, rests: false, is_probe: false, pace: Duration::ZERO }
            });
            line.waiting.push_back((message, limit));
            if is_new {
                self.make_ready(key);
            }
        }
    }

    /// What a free worker is to do.
    pub(super) fn next(&mut self, now: Instant) -> Option<Unit<M>> {
        let queue = self.choose(now)?;
        self.take(queue, now)
    }

    /// Like [`Self::next`], if that is to call a handler with one message that is `wanted`.
    pub(super) fn next_single(&mut self, now: Instant, wanted: impl Fn(&M) -> bool) -> Option<Unit<M>> {
        let queue = self.choose(now)?;
        let line = &self.lines[self.ready[queue as usize].front()?];
        let (first, limit) = line.waiting.front()?;
        (*limit == 1 && !line.stores_first() && wanted(first)).then(|| self.take(queue, now))?
    }

    /// Adds to a batch all that has come for it. That is left until it can start, so that it has the most.
    pub(super) fn fill(&mut self, unit: &mut Unit<M>, now: Instant) {
        if std::mem::take(&mut unit.is_filling) {
            (self.is_filling, unit.began) = (false, now);
            self.gather(unit, Ready::Batches);
        }
    }

    /// Frees a unit's keys. Messages that are still in it go back to the front of their lines.
    pub(super) fn finish(&mut self, mut unit: Unit<M>, now: Instant) {
        self.batches_running -= usize::from(unit.is_live_batch);
        self.is_filling &= !unit.is_filling;
        if unit.action == Action::Store {
            unit.held.append(&mut unit.jobs);
        }
        let (held, retried) =
            (unit.held.drain(..).map(|job| (job, true)), unit.jobs.drain(..).chain(unit.left.drain(..)));
        for (mut job, is_held) in held.chain(retried.map(|job| (job, false))).rev() {
            let Some(line) = self.lines.get_mut(&job.key()) else { continue };
            job.pause();
            self.weight += job.weight();
            let limit = if is_held { job.batch_size() } else { unit.limit };
            line.waiting.push_front((job, limit));
            if is_held {
                line.store_all();
            }
        }
        let (took, size) = (now.saturating_duration_since(unit.began), unit.size());
        for &(key, count) in &unit.keys {
            if unit.action == Action::Run && matches!(key, Key::Live(_)) {
                let is_slow_batch = unit.is_live_batch && took >= SLOW_BATCH && count * 4 >= size;
                self.note_pace(key, took / size as u32, is_slow_batch);
            }
            let Some(line) = self.lines.get_mut(&key) else { continue };
            if unit.drops_rest {
                line.waiting.clear();
            }
            if line.to_store == 0 && std::mem::take(&mut line.rests) {
                self.resting.push_back((now + REST, key));
            } else {
                self.make_ready(key);
            }
        }
    }

    /// Returns whether this failure begins an outage.
    pub(super) fn failed_transiently(&mut self, downstream: &Downstream, lane: Lane) -> bool {
        self.outages.failed(downstream, lane)
    }

    pub(super) fn succeeded<'d>(&mut self, downstreams: impl Iterator<Item = &'d Downstream>) {
        if self.outages.has_failures() {
            let freed = Vec::from_iter(downstreams.flat_map(|each| self.outages.succeeded(each)));
            freed.into_iter().for_each(|key| self.make_ready(key));
        }
    }

    pub(super) fn outages(&self) -> &Outages {
        &self.outages
    }

    /// Has parked keys looked at again.
    pub(super) fn unpark(&mut self) {
        self.outages.unpark().into_iter().for_each(|key| self.make_ready(key));
    }

    /// Whether a free worker may find something to do, now or at [`Self::wakes_at`].
    fn needs_worker(&self) -> bool {
        let [singles, batches, stored] = self.ready.each_ref().map(|queue| !queue.is_empty());
        singles
            || stored
            || batches && !self.is_filling
            || !self.resting.is_empty()
            || self.outages.has_parked()
    }

    /// When [`Self::next`] may have more, though nothing else happens.
    pub(super) fn wakes_at(&self) -> Option<Instant> {
        [self.resting.front().map(|(until, _)| *until), self.probe_at, self.linger_until]
            .into_iter()
            .flatten()
            .min()
    }

    fn is_crowded(&self) -> bool {
        self.weight >= CROWDED
    }

    /// Or forgets it, if it has no messages.
    fn make_ready(&mut self, key: Key) {
        let Some(line) = self.lines.get(&key) else { return };
        let queue = match (key, line.waiting.front()) {
            (_, None) => {
                self.slow.remove(&key);
                return drop(self.lines.remove(&key));
            }
            (Key::Stored(_), _) => Ready::Stored,
            (_, Some((_, limit))) if *limit > 1 && !line.stores_first() && !line.is_probe => Ready::Batches,
            _ => Ready::Singles,
        };
        self.ready[queue as usize].push_back(key);
    }

    fn choose(&mut self, now: Instant) -> Option<Ready> {
        self.wake(now);
        let chosen = TURNS[self.turn % TURNS.len()].into_iter().find(|queue| self.has_due(*queue, now));
        self.probe_at = self.outages.has_parked().then(|| self.probe_at.unwrap_or(now + PROBE_INTERVAL));
        // What was parked just now may be what fills the buffer.
        chosen.or_else(|| self.store_parked().then_some(Ready::Singles))
    }

    /// Ends the waits that are over.
    fn wake(&mut self, now: Instant) {
        let is_crowded = self.is_crowded();
        while let Some((_, key)) = self.resting.pop_front_if(|(until, _)| *until <= now || is_crowded) {
            self.make_ready(key);
        }
        if self.probe_at.take_if(|at| *at <= now).is_some() {
            for key in self.outages.probes() {
                self.lines.entry(key).and_modify(|line| line.is_probe = true);
                self.make_ready(key);
            }
        }
        self.store_parked();
    }

    /// Makes room for whatever may be healthy behind them. Returns whether there were any to store.
    fn store_parked(&mut self) -> bool {
        if !self.is_crowded() || !self.outages.may_hinder_others() {
            return false;
        }
        for key in self.outages.unpark() {
            self.lines.entry(key).and_modify(Line::store_all);
            self.make_ready(key);
        }
        true
    }

    /// Whether the first key of a queue may run now. Keys whose downstream is out are parked on the way.
    fn has_due(&mut self, queue: Ready, now: Instant) -> bool {
        if queue == Ready::Batches && self.is_filling {
            return false;
        }
        while queue != Ready::Stored
            && self.outages.has_failures()
            && let Some(&key) = self.ready[queue as usize].front()
            && self.lines[&key].calls().is_some_and(|downstream| self.outages.park(downstream, key))
        {
            self.ready[queue as usize].pop_front();
        }
        if queue != Ready::Batches {
            return !self.ready[queue as usize].is_empty();
        }
        let first = self.ready[queue as usize].front();
        let Some((first, limit)) = first.and_then(|key| self.lines[key].waiting.front()) else {
            self.linger_until = None;
            return false;
        };
        let (is_half, is_full) =
            (*limit < first.batch_size(), self.weight >= CROWDED.min(limit * LEAST_WEIGHT));
        self.batches_running == 0
            || is_half
            || is_full
            || now >= *self.linger_until.get_or_insert(now + LINGER)
    }

    fn take(&mut self, queue: Ready, now: Instant) -> Option<Unit<M>> {
        let key = self.ready[queue as usize].pop_front()?;
        let line = self.lines.get_mut(&key)?;
        let (action, limit) = match line.waiting.front()? {
            _ if line.stores_first() => (Action::Store, MOST_STORED_TOGETHER),
            (_, limit) => (Action::Run, if line.is_probe { 1 } else { *limit }),
        };
        let mut unit = Unit::new(action, limit, now);
        line.is_probe = false;
        self.turn += 1;
        self.draw(key, &mut unit, 1);
        if queue == Ready::Batches && action == Action::Run {
            (unit.is_live_batch, unit.is_filling) = (true, true);
            (self.is_filling, self.linger_until) = (true, None);
            self.batches_running += 1;
        } else if limit > 1 {
            self.gather(&mut unit, queue);
        }
        Some(unit)
    }

    /// Adds what fits a unit: the messages behind its first, and those of other live keys in this queue.
    fn gather(&mut self, unit: &mut Unit<M>, queue: Ready) {
        let (first, limit) = (unit.keys[0].0, unit.limit);
        self.draw(first, unit, limit);
        let mixes = |key: &Key, slow: &HashSet<Key>| matches!(key, Key::Live(_)) && !slow.contains(key);
        if !mixes(&first, &self.slow) {
            return;
        }
        let mut passed_over = Vec::new();
        while unit.jobs.len() < limit
            && passed_over.len() < limit
            && let Some(key) = self.ready[queue as usize].pop_front()
        {
            if !mixes(&key, &self.slow) || self.draw(key, unit, limit) == 0 {
                passed_over.push(key);
            }
        }
        passed_over.into_iter().rev().for_each(|key| self.ready[queue as usize].push_front(key));
    }

    /// Moves a key's first messages to a unit while they fit it, until it has `size`. Returns how many.
    fn draw(&mut self, key: Key, unit: &mut Unit<M>, size: usize) -> usize {
        let (Some(line), before) = (self.lines.get_mut(&key), unit.jobs.len()) else { return 0 };
        let is_first = unit.keys.is_empty();
        while unit.jobs.len() < size {
            let fits = |(next, limit): &(M, usize)| match (unit.action, unit.jobs.first()) {
                (_, None) => is_first,
                (Action::Store, _) => line.stores_first(),
                (Action::Run, Some(first)) => {
                    *limit == unit.limit
                        && first.batches_with(next)
                        && !line.stores_first()
                        && next.downstream().is_some_and(|downstream| self.outages.out(downstream).is_none())
                }
            };
            let Some((next, _)) =
                line.waiting.front().is_some_and(fits).then(|| line.waiting.pop_front()).flatten()
            else {
                break;
            };
            line.to_store = line.to_store.saturating_sub(1);
            self.weight -= next.weight();
            unit.jobs.push(next);
        }
        let count = unit.jobs.len() - before;
        match unit.keys.last_mut() {
            Some((last, drawn)) if *last == key => *drawn += count,
            _ if count > 0 => unit.keys.push((key, count)),
            _ => {}
        }
        count
    }

    /// Has a slow key's messages stored if they fill the buffer while workers are idle. That happens between two of its
    /// calls, since a message that is running cannot have others stored behind it.
    fn note_pace(&mut self, key: Key, each_took: Duration, is_slow_batch: bool) {
        let is_starved =
            self.is_crowded() && self.ready[..2].iter().map(VecDeque::len).sum::<usize>() < self.workers;
        if is_slow_batch && self.slow.len() < self.workers.div_ceil(2) {
            self.slow.insert(key);
        } else if !is_slow_batch {
            self.slow.remove(&key);
        }
        let Some(line) = self.lines.get_mut(&key) else { return };
        line.pace = (line.pace * 31 + each_took) / 32;
        if is_starved
            && (is_slow_batch || line.pace >= SLOW_MESSAGE)
            && line.waiting.iter().map(|(each, _)| each.weight()).sum::<usize>() >= CROWDED / self.workers
        {
            line.store_all();
        }
    }
}
