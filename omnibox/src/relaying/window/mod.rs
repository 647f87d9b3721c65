//! The events between reading and saving. It does no I/O and reads no clock.
//!
//! A key has one record in flight, or one batch that the transport keeps in order. An idempotent producer can fail a
//! record and still store the next, so nothing less keeps a key in order.
//!
//! An event leaves in one of three ways. It is *acknowledged*. Or it is *stored*, if it has failed or its key is held. Or it
//! is *deferred* (`deferring.rs`), and stays in the log to be read again.

mod deferral;
mod deferring;
mod holds;
mod pages;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap, HashSet, hash_map::Entry},
    sync::Arc,
    time::{Duration, Instant},
};

pub(super) use holds::LOAD_STEP;
pub(super) use pages::{Finished, Logged, Page};
use slab::Slab;

use self::{deferral::Deferral, holds::Holds, pages::Pages};
use crate::{
    HandlerError, Outcome,
    message::{Lane, Message, Origin, Record},
    store::{Scope, Stage, StoredOutcome, StoredState},
    transport::{KeyBatch, Load, Sink},
};

/// New events may take this much, and deferred ones as much again.
const WINDOW_EVENTS: usize = 20_000;
pub(crate) const WINDOW_BYTES: usize = 8 << 20;
/// A key with fewer events waiting sends them one by one.
pub(super) const SHORTEST_KEY_BATCH: usize = 8;
const LONGEST_KEY_BATCH: usize = 2000;

struct Event {
    logged: Logged,
    /// The stage that it has been read from, or `None` for the log's cursor; and its page there.
    source: Option<Stage>,
    page: u64,
    /// The next event of its key.
    next: Option<usize>,
    is_first: bool,
    sent_at: Option<Instant>,
    /// It is in flight with others of its key.
    in_batch: bool,
    /// A local group acknowledges a copy at once, which may be before the events ahead of it.
    is_acknowledged: bool,
    /// It was in flight when it was deferred to this stage, and only its report is still to come.
    abandoned_to: Option<Stage>,
}

/// Gives a keyed record's partition, where the transport has any.
pub(super) type Partitioner = Box<dyn Fn(&Record) -> Option<i32> + Send>;

/// The finished pages of each source.
pub(super) type Save = Vec<(Option<Scope>, Finished)>;

pub(super) struct Window {
    /// By ticket.
    events: Slab<Event>,
    last_of_key: HashMap<Lane, usize>,
    /// Tickets that are first of their key.
    sendable: Vec<usize>,
    /// The same, of keys that may be held.
    unsure: HashMap<Lane, usize>,
    pub holds: Holds,
    /// Of the log's cursor.
    pages: Pages,
    /// Of new events and of deferred ones, and of both until they are saved if they are to be stored.
    loads: [Load; 2],
    deferrals: BTreeMap<Scope, Deferral>,
    /// `None` if nothing is deferred for being slow.
    partitioner: Option<Partitioner>,
    /// Sends that have failed since each scope's last success.
    failures: HashMap<Scope, usize>,
    has_acknowledged: bool,
    turns: deferring::Turns,
}

/// What a failure comes to.
pub(super) enum Failed {
    /// The event at this position has been deferred meanwhile.
    Deferred(i64),
    /// It was of a key's batch, whose events now go one by one.
    Batch(Vec<usize>),
    Own,
}

impl Window {
    /// These scopes have deferred events.
    pub(super) fn new(scopes: Vec<Scope>, partitioner: Option<Partitioner>, now: Instant) -> Self {
        Self {
            events: Slab::new(),
            last_of_key: HashMap::new(),
            sendable: Vec::new(),
            unsure: HashMap::new(),
            holds: Holds::new(),
            pages: Pages::default(),
            loads: Default::default(),
            deferrals: scopes.into_iter().map(|scope| (scope, Deferral::new(now, true))).collect(),
            partitioner,
            failures: HashMap::new(),
            has_acknowledged: false,
            turns: deferring::Turns::default(),
        }
    }

    fn is_below(load: Load, parts: usize) -> bool {
        load.records < WINDOW_EVENTS / parts && load.bytes < WINDOW_BYTES / parts
    }

    pub(super) fn has_room(&self) -> bool {
        Self::is_below(self.loads[0], 1)
    }

    /// Whether events that wait for a save are keeping others out.
    pub(super) fn needs_save(&self) -> bool {
        !self.unsure.is_empty() && !self.has_room()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.events.is_empty()
    }

    pub(super) fn admit(&mut self, Page { mut events, scope, has_more, mut finished }: Page) {
        let (source, pages) = match scope.as_ref().and_then(|scope| self.deferrals.get_mut(scope)) {
            Some(deferral) => {
                deferral.end_read(finished.place, finished.covered, has_more);
                events.retain(|event| !deferral.acknowledged.remove(&event.position));
                deferral.events += events.len();
                (scope.map(|scope| scope.stage), &mut deferral.pages)
            }
            None => {
                self.turns.note_new_page(has_more);
                (None, &mut self.pages)
            }
        };
        finished.positions = events.iter().map(|event| event.position).collect();
        let page = pages.push(events.len(), finished);
        for logged in events {
            self.loads[usize::from(source.is_some())] += Load::of(&logged.record);
            let (next, is_first, sent_at, in_batch, is_acknowledged, abandoned_to) = Default::default();
            let ticket = self.events.insert(Event {
                logged,
                source,
                page,
                next,
                is_first,
                sent_at,
                in_batch,
                is_acknowledged,
                abandoned_to,
            });
            self.route(ticket, source);
        }
    }

    fn line_up(&mut self, ticket: usize) {
        match self.last_of_key.insert(self.events[ticket].logged.lane, ticket) {
            Some(before) => self.events[before].next = Some(ticket),
            None => self.offer(ticket),
        }
    }

    /// Holds are checked here, as an event's turn comes: its key may have failed since it was read.
    fn offer(&mut self, ticket: usize) {
        let event = &mut self.events[ticket];
        event.is_first = true;
        match event.logged.lane {
            _ if event.in_batch => {}
            lane if self.holds.may_hold(lane) => _ = self.unsure.insert(lane, ticket),
            _ => self.sendable.push(ticket),
        }
    }

    /// The keys to look up, after the last save. Their events wait for that in memory, so that a key whose stored events
    /// have all been sent meanwhile is free again, however busy it is.
    pub(super) fn unsure_keys(&self) -> Vec<Lane> {
        let is_crowded = self.loads.iter().any(|load| !Self::is_below(*load, 2));
        self.unsure.keys().copied().filter(|lane| is_crowded || !self.holds.is_unsaved(*lane)).collect()
    }

    pub(super) fn resolve(&mut self, asked: &[Lane], held: &HashSet<Lane>) {
        for (lane, first) in Vec::from_iter(asked.iter().filter_map(|lane| self.unsure.remove_entry(lane))) {
            if held.contains(&lane) || self.holds.is_unsaved(lane) {
                self.store_line(first, None);
            } else {
                self.holds.set_free(lane);
                self.sendable.push(first);
            }
        }
    }

    /// An event, and those of its key behind it.
    fn line(&self, first: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(first), |ticket| self.events[*ticket].next)
    }

    pub(super) fn record(&self, ticket: usize) -> &Record {
        &self.events[ticket].logged.record
    }

    /// Sends what is first of its key. `sent` sees each record.
    pub(super) fn send(&mut self, sink: &dyn Sink, now: Instant, mut sent: impl FnMut((usize, &Record))) {
        for ticket in self.send_key_batches(sink) {
            (self.events[ticket].in_batch, self.events[ticket].sent_at) = (true, Some(now));
            sent((ticket, self.record(ticket)));
        }
        self.sendable.retain(|ticket| self.events[*ticket].sent_at.replace(now).is_none());
        if !self.sendable.is_empty() {
            let records = self.sendable.drain(..).map(|ticket| (ticket, &self.events[ticket].logged.record));
            sink.send(&mut records.inspect(|each| sent(*each)));
        }
    }

    /// Of the keys that have many events waiting, as far as the sink takes them. Returns their tickets.
    fn send_key_batches(&self, sink: &dyn Sink) -> Vec<usize> {
        // Events without a key share a line only by having one id, and an inbox may finish them in any order.
        let is_long = |first: usize| {
            self.line(first).nth(SHORTEST_KEY_BATCH - 1).is_some_and(|last| self.record(last).key.is_some())
        };
        let (mut key_batches, mut rooms) = (Vec::new(), HashMap::new());
        for &first in self.sendable.iter().filter(|first| is_long(**first)) {
            let Logged { lane, record, .. } = &self.events[first].logged;
            let room =
                rooms.entry(record.topic()).or_insert_with_key(|topic| sink.room_for_key_batches(topic));
            let records =
                self.line(first).take(LONGEST_KEY_BATCH).map(|ticket| (ticket, self.record(ticket)));
            let records = Vec::from_iter(records.take_while(|(_, record)| room.take(Load::of(record))));
            if records.len() > 1 {
                key_batches.push(KeyBatch { lane: *lane, records });
            }
        }
        let taken = if key_batches.is_empty() { Vec::new() } else { sink.send_key_batches(&key_batches) };
        key_batches
            .iter()
            .zip(taken)
            .flat_map(|(batch, taken)| &batch.records[..taken])
            .map(|(ticket, _)| *ticket)
            .collect()
    }

    pub(super) fn acknowledged(&mut self, ticket: usize, now: Instant) {
        self.has_acknowledged = true;
        if !self.failures.is_empty() {
            self.failures.remove(&self.destination(ticket));
        }
        if self.end_abandoned(ticket, true) {
            return;
        }
        self.events[ticket].is_acknowledged = true;
        let mut first = Some(ticket).filter(|ticket| self.events[*ticket].is_first);
        while let Some(ticket) = first.take_if(|ticket| self.events[*ticket].is_acknowledged) {
            let took = self.events[ticket].sent_at.map_or_default(|at| now.saturating_duration_since(at));
            self.leave(ticket, Some(took), |_, _| {});
            self.unload(ticket);
            first = self.events.remove(ticket).next;
        }
        first.into_iter().for_each(|next| self.offer(next));
    }

    /// If it is `doubtful`, the send may have gone through all the same.
    pub(super) fn failed(&mut self, ticket: usize, doubtful: bool) -> Failed {
        let batch = Vec::from_iter(self.line(ticket).take_while(|each| self.events[*each].in_batch));
        let Event { source, page, abandoned_to, ref logged, .. } = self.events[ticket];
        if abandoned_to.is_some() {
            let (position, rest) = (logged.position, batch.into_iter().skip(1));
            rest.chain([ticket]).for_each(|each| _ = self.end_abandoned(each, false));
            return Failed::Deferred(position);
        }
        if doubtful {
            let finished = self.pages_of(source, logged.record.topic.clone()).page(page);
            finished.doubtful.clone_from(&finished.positions);
        }
        if batch.is_empty() {
            return Failed::Own;
        }
        batch
            .iter()
            .for_each(|each| (self.events[*each].in_batch, self.events[*each].sent_at) = (false, None));
        self.sendable.push(ticket);
        Failed::Batch(batch)
    }

    /// After its own failure.
    pub(super) fn send_again(&mut self, ticket: usize) {
        if !self.end_abandoned(ticket, false) {
            self.events[ticket].sent_at = None;
            self.sendable.push(ticket);
        }
    }

    /// After its own failure: has it stored as waiting, and every later one of its key behind it.
    pub(super) fn store(&mut self, ticket: usize, error: &HandlerError, now: Instant) {
        if !self.end_abandoned(ticket, false) {
            if error.outcome() != Outcome::Permanent {
                self.note_failure(ticket, now);
            }
            self.store_line(ticket, Some(error.to_string()));
        }
    }

    fn store_line(&mut self, first: usize, mut error: Option<String>) {
        let took = error.is_none().then_some(Duration::ZERO);
        for ticket in Vec::from_iter(self.line(first)) {
            self.holds.hold(self.events[ticket].logged.lane);
            self.leave(ticket, took, |page, Logged { record, .. }| {
                let state = StoredState::needing(&*record.topic);
                let outcome = StoredOutcome { state, error: error.take(), ..StoredOutcome::default() };
                page.waiting.push((Message::read(record.clone(), Origin::default()), outcome));
            });
            self.events.remove(ticket);
        }
    }

    /// Takes an event out of its line and its page, which is told `how`. It `took` this long, unless it has failed.
    fn leave(&mut self, ticket: usize, took: Option<Duration>, how: impl FnOnce(&mut Finished, &Logged)) {
        let Event { logged, source, page, .. } = &self.events[ticket];
        if let Entry::Occupied(last) = self.last_of_key.entry(logged.lane)
            && *last.get() == ticket
        {
            last.remove();
        }
        let scope = source.map(|stage| Scope { topic: logged.record.topic.clone(), stage });
        let pages = match scope.and_then(|scope| self.deferrals.get_mut(&scope)) {
            Some(deferral) => {
                deferral.events -= 1;
                took.into_iter().for_each(|took| deferral.went_on(took));
                &mut deferral.pages
            }
            None => &mut self.pages,
        };
        how(pages.finish_event(*page), logged);
    }

    fn pages_of(&mut self, source: Option<Stage>, topic: Arc<str>) -> &mut Pages {
        let deferral = source.and_then(|stage| self.deferrals.get_mut(&Scope { topic, stage }));
        deferral.map_or(&mut self.pages, |deferral| &mut deferral.pages)
    }

    fn unload(&mut self, ticket: usize) {
        let Event { logged, source, .. } = &self.events[ticket];
        self.loads[usize::from(source.is_some())] -= Load::of(&logged.record);
    }

    /// Later stages come first, since a key's events there are the older ones.
    pub(super) fn take_finished(&mut self) -> Save {
        let of_scope = |(scope, deferral): (&Scope, &mut Deferral)| {
            Some((Some(scope.clone()), deferral.pages.take_finished()?))
        };
        let of_log = self.pages.take_finished().map(|finished| (None, finished));
        self.deferrals.iter_mut().rev().filter_map(of_scope).chain(of_log).collect()
    }

    pub(super) fn saved(&mut self, save: &Save) {
        for (source, finished) in save {
            for (message, _) in &finished.waiting {
                self.loads[usize::from(source.is_some())] -= Load::of(&message.record);
                self.holds.saved(message.lane);
            }
            if let Some(deferral) = source.as_ref().and_then(|scope| self.deferrals.get_mut(scope)) {
                deferral.unsaved_read -= finished.covered;
            }
            for (scope, positions) in &finished.deferred {
                if let Some(deferral) = self.deferrals.get_mut(scope) {
                    (deferral.unsaved_deferred, deferral.has_unread) =
                        (deferral.unsaved_deferred - positions.len(), true);
                }
            }
        }
    }

    /// The positions that may have been sent, and have not been taken for a save.
    pub(super) fn unsaved(&self) -> impl Iterator<Item = i64> {
        let abandoned = self.events.iter().filter(|(_, event)| event.abandoned_to.is_some());
        let pages = self.deferrals.values().map(|deferral| &deferral.pages).chain([&self.pages]);
        pages.flat_map(Pages::positions).chain(abandoned.map(|(_, event)| event.logged.position))
    }
}
