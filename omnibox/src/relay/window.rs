//! The events between reading and saving.
//!
//! A key has one record in flight, or one run that the transport keeps in order. An idempotent producer can fail a
//! record and still store the next, so nothing less keeps a key in order.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use slab::Slab;

use super::reader::Page;
use crate::{
    message::{Lane, Message, Origin, Record},
    store::{Fate, Progress, Standing},
    transport::{Load, Run, Sink},
};

const MAX_EVENTS: usize = 20_000;
const MAX_BYTES: usize = 8 << 20;
/// A key with fewer events waiting sends them one by one.
const SHORTEST_RUN: usize = 8;
const LONGEST_RUN: usize = 2000;
/// A window that stays full this long is keeping events in the log waiting.
const STUCK: Duration = Duration::from_secs(1);

struct Event {
    lane: Lane,
    record: Record,
    page: u64,
    /// The next event of its key.
    next: Option<usize>,
    /// It is in flight with others of its key.
    in_run: bool,
}

/// What one save writes.
#[derive(Default)]
pub(super) struct Finished {
    pub progress: Progress,
    /// Events to store as waiting, in order.
    pub waiting: Vec<(Arc<Message>, Standing)>,
    /// Of the pages that have had a send given up.
    pub doubtful: Vec<i64>,
}

/// A page that is not finished.
struct Open {
    /// Its events that are still in the window.
    unfinished: usize,
    positions: Vec<i64>,
    finished: Finished,
}

#[derive(Default)]
pub(super) struct Window {
    /// By ticket: those in flight, and those behind them.
    events: Slab<Event>,
    last_of_key: HashMap<Lane, usize>,
    /// Oldest first.
    pages: VecDeque<Open>,
    /// The positions of pages that are finished and not saved.
    saving: Vec<i64>,
    first_page: u64,
    /// Keys with a waiting or dead event, stored or about to be.
    held: HashSet<Lane>,
    /// Tickets that are next of their key.
    sendable: Vec<usize>,
    /// Of `events`, and of waiting events until they are saved.
    load: Load,
    last_admitted: Option<Instant>,
    /// For each topic, the latest page that had an event of it acknowledged.
    flowed: HashMap<Arc<str>, u64>,
    /// Topics whose events are put aside unsent, each with the keys that it has had held since.
    sick: HashMap<Arc<str>, Vec<Lane>>,
}

impl Window {
    pub(super) fn has_room(&self) -> bool {
        self.load.records < MAX_EVENTS && self.load.bytes < MAX_BYTES
    }

    pub(super) fn is_idle(&self) -> bool {
        self.events.is_empty()
    }

    pub(super) fn held_keys(&self) -> usize {
        self.held.len()
    }

    pub(super) fn admit(&mut self, Page { events, positions, progress }: Page) {
        if let (true, Some(last)) = (events.is_empty(), self.pages.back_mut()) {
            // A filter may empty page after page while an outage pins the first.
            return last.finished.progress.then(progress);
        }
        self.last_admitted = Some(Instant::now());
        let page = self.first_page + self.pages.len() as u64;
        self.pages.push_back(Open {
            unfinished: events.len(),
            positions,
            finished: Finished { progress, ..Finished::default() },
        });
        for (lane, record) in events {
            self.load = self.load + Load::of(&record);
            let ticket = self.events.insert(Event { lane, record, page, next: None, in_run: false });
            match self.last_of_key.insert(lane, ticket) {
                Some(before) => self.events[before].next = Some(ticket),
                None => self.offer(Some(ticket)),
            }
        }
    }

    /// Holds are checked here, as an event's turn comes: its key may have failed since it was read.
    fn offer(&mut self, mut next: Option<usize>) {
        while let Some(ticket) = next {
            let Event { lane, record, .. } = &self.events[ticket];
            if !self.held.contains(lane) {
                let Some(keys) = self.sick.get_mut(&record.topic) else { return self.sendable.push(ticket) };
                keys.push(*lane);
                self.held.insert(*lane);
            }
            next = self.put_aside(ticket, None);
        }
    }

    /// An event, and those of its key behind it.
    fn line(&self, first: usize) -> impl Iterator<Item = (usize, &Record)> {
        std::iter::successors(Some(first), |ticket| self.events[*ticket].next)
            .map(|ticket| (ticket, &self.events[ticket].record))
    }

    /// Sends the keys that have many events waiting, as far as the sink takes them. `sent` sees each record.
    pub(super) fn send_runs(&mut self, sink: &dyn Sink, mut sent: impl FnMut((usize, &Record))) {
        // Events without a key share a line only by having one id, and an inbox may finish them in any order.
        let is_long =
            |first: usize| self.line(first).nth(SHORTEST_RUN - 1).is_some_and(|(_, last)| last.key.is_some());
        let (mut runs, mut rooms) = (Vec::new(), HashMap::new());
        for &first in self.sendable.iter().filter(|first| is_long(**first)) {
            let Event { lane, record, .. } = &self.events[first];
            let room = rooms.entry(record.topic()).or_insert_with_key(|topic| sink.room_for_runs(topic));
            let fits = |(_, record): &(usize, &Record)| room.take(Load::of(record));
            let records: Vec<_> = self.line(first).take(LONGEST_RUN).take_while(fits).collect();
            if records.len() > 1 {
                runs.push(Run { lane: *lane, records });
            }
        }
        if runs.is_empty() {
            return;
        }
        let taken = runs.iter().zip(sink.send_runs(&runs)).flat_map(|(run, taken)| &run.records[..taken]);
        let tickets: Vec<_> = taken.inspect(|each| sent(**each)).map(|(ticket, _)| *ticket).collect();
        tickets.into_iter().for_each(|ticket| self.events[ticket].in_run = true);
        self.sendable.retain(|ticket| !self.events[*ticket].in_run);
    }

    /// If this failure was a run's, has its events sent again, and returns their tickets.
    pub(super) fn break_up_run(&mut self, first: usize) -> Vec<usize> {
        let tickets = self.line(first).map(|(ticket, _)| ticket);
        let run: Vec<_> = tickets.take_while(|ticket| self.events[*ticket].in_run).collect();
        run.iter().for_each(|ticket| self.events[*ticket].in_run = false);
        self.sendable.extend(run.first());
        run
    }

    /// The records to send now, one for each key.
    pub(super) fn take_sendable(&mut self) -> impl ExactSizeIterator<Item = (usize, &Record)> {
        self.sendable.drain(..).map(|ticket| (ticket, &self.events[ticket].record))
    }

    pub(super) fn acknowledged(&mut self, ticket: usize) {
        let event = self.remove(ticket);
        self.unload(&event.record);
        if !self.sick.is_empty() {
            self.sick.remove(&event.record.topic);
        }
        let flowed = self.flowed.entry(event.record.topic).or_default();
        *flowed = event.page.max(*flowed);
        self.offer(event.next.filter(|next| !self.events[*next].in_run));
    }

    /// After these sends have failed though the broker answers: gives up on their topics, if the window is
    /// stuck and half of it has come since they last had an acknowledgement. Each windowful would stop the
    /// other topics until it timed out. A topic with one bad partition has acknowledgements, and goes on.
    pub(super) fn give_up_on_topics(&mut self, failed: impl Iterator<Item = usize>) -> Vec<Arc<str>> {
        if self.has_room() || self.last_admitted.is_none_or(|at| at.elapsed() < STUCK) {
            return Vec::new();
        }
        let is_silent = |topic: &Arc<str>| {
            let flowed = self.flowed.get(topic);
            let since = self.events.iter().filter(|(_, event)| Some(&event.page) > flowed);
            let since = since.fold(Load::default(), |load, (_, event)| load + Load::of(&event.record));
            since.records > MAX_EVENTS / 2 || since.bytes > MAX_BYTES / 2
        };
        let topics = HashSet::<_>::from_iter(failed.map(|ticket| self.record(ticket).topic.clone()));
        let found = Vec::from_iter(
            topics.into_iter().filter(|topic| !self.sick.contains_key(topic) && is_silent(topic)),
        );
        self.sick.extend(found.iter().map(|topic| (topic.clone(), Vec::new())));
        found
    }

    pub(super) fn record(&self, ticket: usize) -> &Record {
        &self.events[ticket].record
    }

    pub(super) fn send_again(&mut self, ticket: usize) {
        self.sendable.push(ticket);
    }

    /// Has the event stored as waiting, and every later one of its key behind it.
    pub(super) fn hold(&mut self, ticket: usize, error: String) {
        self.held.insert(self.events[ticket].lane);
        let next = self.put_aside(ticket, Some(error));
        self.offer(next);
    }

    fn put_aside(&mut self, ticket: usize, error: Option<String>) -> Option<usize> {
        let Event { record, page, next, .. } = self.remove(ticket);
        let standing = Standing { fate: Fate::needing(&*record.topic), error, ..Standing::default() };
        let waiting = (Message::read(record, Origin::default()), standing);
        self.page(page).finished.waiting.push(waiting);
        next
    }

    fn remove(&mut self, ticket: usize) -> Event {
        let event = self.events.remove(ticket);
        if event.next.is_none() {
            self.last_of_key.remove(&event.lane);
        }
        self.page(event.page).unfinished -= 1;
        event
    }

    fn page(&mut self, page: u64) -> &mut Open {
        &mut self.pages[(page - self.first_page) as usize]
    }

    fn unload(&mut self, record: &Record) {
        self.load = self.load - Load::of(record);
    }

    /// Takes the oldest pages whose every event is acknowledged or put aside.
    pub(super) fn take_finished(&mut self) -> Finished {
        let mut all = Finished::default();
        while let Some(page) = self.pages.pop_front_if(|page| page.unfinished == 0) {
            self.first_page += 1;
            self.saving.extend(page.positions);
            all.progress.then(page.finished.progress);
            all.waiting.extend(page.finished.waiting);
            all.doubtful.extend(page.finished.doubtful);
        }
        all
    }

    pub(super) fn saved(&mut self, finished: &Finished) {
        finished.waiting.iter().for_each(|(message, _)| self.unload(&message.record));
        self.saving.clear();
    }

    pub(super) fn unsaved(self) -> Vec<i64> {
        self.saving.into_iter().chain(self.pages.into_iter().flat_map(|page| page.positions)).collect()
    }

    /// Notes that this event's send was given up, and may have gone through.
    pub(super) fn doubt(&mut self, ticket: usize) {
        let Open { positions, finished, .. } = self.page(self.events[ticket].page);
        if finished.doubtful.is_empty() {
            finished.doubtful.clone_from(positions);
        }
    }

    /// Frees the keys whose stored events have all been sent. `stored` must be read after the last save.
    pub(super) fn set_held(&mut self, stored: Vec<Lane>) {
        let unsaved =
            self.pages.iter().flat_map(|page| &page.finished.waiting).map(|(message, _)| message.lane);
        self.held = unsaved.chain(stored).collect();
        // A key that is free again has had a retry get through.
        self.sick.retain(|_, keys| keys.iter().all(|key| self.held.contains(key)));
    }
}
