//! Keeps a topic or a partition that takes nothing, or a replay, from filling the window.
//!
//! Its events stay in the log, and only their positions are saved. They are read again, in order, as fast as they are
//! taken. Until that has caught up, new events of the same scope join the end of the queue.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Event, Window, deferral::Deferral};
use crate::store::{Place, Scope, Stage};

/// A send that has had no answer for this long is keeping others out of a crowded window.
const STUCK: Duration = Duration::from_millis(500);
/// The same, while a producer may still be starting.
const STUCK_AT_FIRST: Duration = Duration::from_secs(2);
/// After so many failures in a row, a scope's events are no longer stored.
const MOST_FAILURES: usize = 5000;
/// While new events wait in the log, so many pages of them are read for each of deferred ones.
const NEW_PAGES_A_TURN: usize = 24;

/// Whose turn it is to be read.
#[derive(Default)]
pub(super) struct Turns {
    new_pages_to_come: usize,
    last: Option<(Scope, Instant)>,
    is_behind: bool,
}

impl Turns {
    pub(super) fn note_new_page(&mut self, has_more: bool) {
        (self.new_pages_to_come, self.is_behind) = (self.new_pages_to_come.saturating_sub(1), has_more);
    }
}

impl Window {
    /// The narrowest scope that an event is in.
    pub(super) fn destination(&self, ticket: usize) -> Scope {
        let record = self.record(ticket);
        let partition =
            record.layout.as_ref().zip(self.partitioner.as_ref()).map(|(_, partition)| partition(record));
        Scope { topic: record.topic.clone(), stage: partition.map_or(Stage::Topic, Stage::Partition) }
    }

    /// Puts an event that has passed the stages up to this one into the next that has a queue for it, or else into its line.
    pub(super) fn route(&mut self, ticket: usize, passed: Option<Stage>) {
        let logged = &self.events[ticket].logged;
        if self.deferrals.is_empty() || !self.defers(&logged.record.topic) {
            return self.line_up(ticket);
        }
        let Scope { topic, stage: narrowest } = self.destination(ticket);
        let stages = logged.is_replayed.then_some(Stage::Replay).into_iter().chain([Stage::Topic, narrowest]);
        let mut scopes =
            stages.filter(|stage| Some(*stage) > passed).map(|stage| Scope { topic: topic.clone(), stage });
        match scopes.find(|scope| self.deferrals.contains_key(scope)) {
            Some(scope) => match self.deferrals.get_mut(&scope).and_then(|deferral| deferral.ending.as_mut())
            {
                Some((_, waiting)) => waiting.push(ticket),
                None => self.defer(ticket, &scope),
            },
            None => self.line_up(ticket),
        }
    }

    /// Whether any of this topic's events are deferred.
    pub(in crate::relaying) fn defers(&self, topic: &Arc<str>) -> bool {
        self.stages_of(topic).next().is_some()
    }

    fn stages_of(&self, topic: &Arc<str>) -> impl Iterator<Item = Stage> {
        let from = self.deferrals.range(Scope { topic: topic.clone(), stage: Stage::Replay }..);
        from.take_while(move |(scope, _)| scope.topic == *topic).map(|(scope, _)| scope.stage)
    }

    fn defer(&mut self, ticket: usize, scope: &Scope) {
        self.leave(ticket, Some(Duration::ZERO), |page, logged| {
            page.deferred.entry(scope.clone()).or_default().push(logged.position);
        });
        self.unload(ticket);
        let in_flight = self.events[ticket].sent_at.is_some();
        if let Some(deferral) = self.deferrals.get_mut(scope) {
            deferral.unsaved_deferred += 1;
            deferral.abandoned += usize::from(in_flight);
        }
        if !in_flight {
            return drop(self.events.remove(ticket));
        }
        let next = self.events[ticket].next.filter(|next| self.events[*next].in_batch);
        let event = &mut self.events[ticket];
        (event.abandoned_to, event.is_first, event.next) = (Some(scope.stage), false, next);
    }

    /// Returns whether this event has been abandoned, and forgets it if so.
    pub(super) fn end_abandoned(&mut self, ticket: usize, went_through: bool) -> bool {
        let Some(stage) = self.events[ticket].abandoned_to else { return false };
        let Event { logged, .. } = self.events.remove(ticket);
        if let Some(deferral) = self.deferrals.get_mut(&Scope { topic: logged.record.topic, stage }) {
            deferral.abandoned -= 1;
            if went_through {
                deferral.acknowledged.insert(logged.position);
                deferral.went_on(Duration::ZERO);
            }
        }
        true
    }

    pub(super) fn note_failure(&mut self, ticket: usize, now: Instant) {
        let (destination, source) = (self.destination(ticket), self.events[ticket].source);
        let topic = destination.topic.clone();
        source
            .and_then(|stage| self.deferrals.get_mut(&Scope { topic, stage }))
            .into_iter()
            .for_each(|it| it.failed(now));
        *self.failures.entry(destination).or_default() += 1;
    }

    /// Begins to defer the scopes that are stuck or keep failing, and returns them.
    pub(in crate::relaying) fn defer_sick(&mut self, now: Instant) -> Vec<Scope> {
        let (is_crowded, mut sick) = (!Self::is_below(self.loads[0], 2), BTreeSet::new());
        if self.partitioner.is_none() {
            return Vec::new();
        }
        sick.extend(
            self.failures
                .iter()
                .filter(|(_, count)| **count >= MOST_FAILURES)
                .map(|(scope, _)| scope.clone()),
        );
        if is_crowded || self.loads[1].records > 0 {
            let deadline = if self.has_acknowledged { STUCK } else { STUCK_AT_FIRST };
            let is_stuck =
                |event: &Event| event.is_first && event.sent_at.is_some_and(|at| now >= at + deadline);
            for (ticket, event) in self.events.iter().filter(|(_, event)| is_stuck(event)) {
                let scope = self.destination(ticket);
                // A queue that is being read again goes on with its healthy partitions.
                let counts = event.source.map_or(is_crowded, |_| scope.stage > Stage::Topic);
                sick.extend(counts.then_some(scope));
            }
        }
        let mut begun = Vec::new();
        for scope in sick {
            // A queue that came before another could get events that are older than that one's.
            let is_too_late =
                |stage| stage == scope.stage || scope.stage == Stage::Topic && stage > Stage::Topic;
            if !self.stages_of(&scope.topic).any(is_too_late) {
                self.begin_deferral(&scope, now);
                begun.push(scope);
            }
        }
        begun
    }

    fn begin_deferral(&mut self, scope: &Scope, now: Instant) {
        self.deferrals.insert(scope.clone(), Deferral::new(now, false));
        self.failures.entry(scope.clone()).and_modify(|count| *count = MOST_FAILURES - 1);
        let is_in_scope = |(ticket, event): &(usize, &Event)| {
            event.is_first
                && event.logged.record.topic == scope.topic
                && (scope.stage == Stage::Topic || self.destination(*ticket) == *scope)
        };
        let firsts =
            HashSet::<_>::from_iter(self.events.iter().filter(is_in_scope).map(|(ticket, _)| ticket));
        self.sendable.retain(|ticket| !firsts.contains(ticket));
        self.unsure.retain(|_, ticket| !firsts.contains(ticket));
        for ticket in Vec::from_iter(firsts.iter().flat_map(|first| self.line(*first))) {
            self.defer(ticket, scope);
        }
    }

    /// The topics that wait for a send to end.
    pub(in crate::relaying) fn awaited_topics(&self) -> impl Iterator<Item = &Arc<str>> {
        let waits = |(scope, deferral): &(&Scope, &Deferral)| {
            scope.stage > Stage::Replay && deferral.abandoned + deferral.events > 0
        };
        self.deferrals.iter().filter(waits).map(|(scope, _)| &scope.topic)
    }

    /// Ends the deferrals that have caught up, and returns them. None begins to end while the term `is_closing`.
    pub(in crate::relaying) fn end_deferrals(&mut self, now: Instant, is_closing: bool) -> Vec<Scope> {
        let (mut ended, in_the_way) = (Vec::new(), is_closing || !self.has_room());
        for scope in Vec::from_iter(self.deferrals.keys().rev().cloned()) {
            let Some(deferral) = self.deferrals.get_mut(&scope) else { continue };
            if deferral.has_ended() {
                let waiting = self.deferrals.remove(&scope).and_then(|deferral| deferral.ending);
                waiting
                    .into_iter()
                    .flat_map(|(_, all)| all)
                    .for_each(|ticket| self.route(ticket, Some(scope.stage)));
                ended.push(scope);
            } else {
                deferral
                    .try_ending(now, in_the_way)
                    .into_iter()
                    .for_each(|ticket| self.defer(ticket, &scope));
            }
        }
        ended
    }

    /// The deferred events to read next: their scope, from where, and how many. The page must be admitted.
    pub(in crate::relaying) fn next_deferred(&mut self, now: Instant) -> Option<(Scope, Place, usize)> {
        let Turns { new_pages_to_come, last, is_behind } = &self.turns;
        if *is_behind && *new_pages_to_come > 0 && last.as_ref().is_some_and(|(_, at)| now < *at + STUCK) {
            return None;
        }
        let (has_room, last) = (Self::is_below(self.loads[1], 1), last.as_ref().map(|(scope, _)| scope));
        let (earlier, later): (Vec<_>, Vec<_>) =
            self.deferrals.iter_mut().partition(|(scope, _)| Some(*scope) <= last);
        let read = |(scope, deferral): (&Scope, &mut Deferral)| {
            Some((scope.clone(), deferral.begin_read(now, has_room)?))
        };
        let (scope, (place, limit)) = later.into_iter().chain(earlier).find_map(read)?;
        (self.turns.new_pages_to_come, self.turns.last) = (NEW_PAGES_A_TURN, Some((scope.clone(), now)));
        Some((scope, place, limit))
    }

    pub(in crate::relaying) fn has_deferrals(&self) -> bool {
        !self.deferrals.is_empty()
    }
}
