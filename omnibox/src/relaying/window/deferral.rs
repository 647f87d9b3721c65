//! One scope whose events are deferred: how fast they are read again, and when it can end.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use super::pages::Pages;
use crate::store::{MOST_UNSAVED, Place};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PAGE_EVENTS: usize = 2000;
/// The most of its events in the window. Beyond the first figure, that grows only while they are acknowledged quickly, so
/// that new events do not queue behind them.
const ALLOWED_ANYWAY: usize = 256;
const MOST_ALLOWED: usize = 8000;
const QUICK: Duration = Duration::from_millis(250);
/// How long new events wait in memory for it to end.
const ENDING_DEADLINE: Duration = Duration::from_secs(5);

pub(super) struct Deferral {
    pub pages: Pages,
    /// Its events in the window.
    pub events: usize,
    /// How many there may be. It grows with each that is sent, and halves with each that fails.
    allowed: usize,
    not_before: Instant,
    /// Sends that were in flight when it began. Nothing is read until they have ended, or one could land after its copy.
    pub abandoned: usize,
    /// The positions of those that went through.
    pub acknowledged: HashSet<i64>,
    /// Events that have been deferred, and those that have been read again, since they were last saved.
    pub unsaved_deferred: usize,
    pub unsaved_read: usize,
    read_to: Place,
    pub has_unread: bool,
    is_reading: bool,
    /// Once it has caught up: since when, and the tickets of the new events that wait for its last ones to be saved.
    pub ending: Option<(Instant, Vec<usize>)>,
    may_end_from: Instant,
}

impl Deferral {
    pub(super) fn new(now: Instant, has_unread: bool) -> Self {
        Self {
            pages: Pages::default(),
            events: 0,
            allowed: 1,
            not_before: now,
            abandoned: 0,
            acknowledged: HashSet::new(),
            unsaved_deferred: 0,
            unsaved_read: 0,
            read_to: Place::default(),
            has_unread,
            is_reading: false,
            ending: None,
            may_end_from: now,
        }
    }

    /// From where and how many to read, if any. Without `has_room` that is a probe at most.
    pub(super) fn begin_read(&mut self, now: Instant, has_room: bool) -> Option<(Place, usize)> {
        let room = if has_room { self.allowed } else { 1 }.saturating_sub(self.events).min(PAGE_EVENTS);
        let is_due = self.has_unread && !self.is_reading && self.abandoned == 0 && now >= self.not_before;
        let is_worth_it = self.events == 0 || room >= (self.allowed / 4).max(1);
        (is_due && is_worth_it && self.unsaved_read + room <= MOST_UNSAVED).then(|| {
            (self.has_unread, self.is_reading) = (false, true);
            (self.read_to, room)
        })
    }

    pub(super) fn end_read(&mut self, place: Option<Place>, covered: usize, has_more: bool) {
        (self.read_to, self.is_reading) = (place.unwrap_or(self.read_to), false);
        self.unsaved_read += covered;
        self.has_unread |= has_more;
    }

    /// One of its events has gone on, after this long in flight.
    pub(super) fn went_on(&mut self, took: Duration) {
        let grows = took < QUICK || self.allowed < ALLOWED_ANYWAY;
        self.allowed = if grows { MOST_ALLOWED.min(self.allowed + 1) } else { self.allowed - 1 };
    }

    pub(super) fn failed(&mut self, now: Instant) {
        self.allowed = self.allowed.div_ceil(2);
        if self.allowed == 1 {
            self.not_before = now + PROBE_INTERVAL;
        }
    }

    fn has_read_all(&self) -> bool {
        !self.has_unread && !self.is_reading && self.abandoned == 0
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_read_all()
            && self.events + self.unsaved_deferred + self.unsaved_read == 0
            && self.pages.is_empty()
    }

    /// Has new events wait in memory once all that was saved has been read: under load it would never end otherwise.
    /// Returns those that have waited too long, or are `in_the_way`.
    pub(super) fn try_ending(&mut self, now: Instant, in_the_way: bool) -> Vec<usize> {
        if let Some((_, waiting)) =
            self.ending.take_if(|(since, _)| in_the_way || now >= *since + ENDING_DEADLINE)
        {
            self.may_end_from = now + PROBE_INTERVAL;
            return waiting;
        }
        if self.has_read_all()
            && self.unsaved_deferred <= self.allowed
            && now >= self.may_end_from
            && !in_the_way
        {
            self.ending.get_or_insert((now, Vec::new()));
        }
        Vec::new()
    }
}
