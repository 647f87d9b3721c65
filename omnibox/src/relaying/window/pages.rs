//! Pages of events, from being read until they may be saved.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use crate::{
    message::{Lane, Message, Record},
    store::{PassedOver, Place, Progress, Scope, StoredOutcome},
};

/// An event as it has been read.
pub(in crate::relaying) struct Logged {
    pub position: i64,
    pub lane: Lane,
    pub record: Record,
    /// Its key is in a replay.
    pub is_replayed: bool,
}

/// Events in order, and what may be saved once they and all before them are done.
#[derive(Default)]
pub(in crate::relaying) struct Page {
    pub events: Vec<Logged>,
    /// Where they were deferred, unless they come from the log's cursor.
    pub scope: Option<Scope>,
    /// There is more to read at once.
    pub has_more: bool,
    pub finished: Finished,
}

/// What one save writes, of one source.
#[derive(Default)]
pub(in crate::relaying) struct Finished {
    pub progress: Progress,
    /// Of a scope: how far it has come, and over how many events.
    pub place: Option<Place>,
    pub covered: usize,
    /// Of the events that were admitted.
    pub positions: Vec<i64>,
    /// Events to store as waiting, in order.
    pub waiting: Vec<(Arc<Message>, StoredOutcome)>,
    pub deferred: BTreeMap<Scope, Vec<i64>>,
    pub passed_over: PassedOver,
    /// Of the pages that have had a send given up.
    pub doubtful: Vec<i64>,
}

impl Finished {
    fn then(&mut self, later: Self) {
        self.progress.then(later.progress);
        (self.place, self.covered) = (later.place.or(self.place), self.covered + later.covered);
        self.positions.extend(later.positions);
        self.waiting.extend(later.waiting);
        self.passed_over.extend(later.passed_over);
        self.doubtful.extend(later.doubtful);
        for (scope, mut positions) in later.deferred {
            // A page is read in this order, and its keys may have been deferred in any.
            positions.sort_unstable();
            self.deferred.entry(scope).or_default().extend(positions);
        }
    }
}

/// One source's pages, oldest first, each with how many of its events are still in the window.
#[derive(Default)]
pub(super) struct Pages {
    open: VecDeque<(usize, Finished)>,
    first: u64,
}

impl Pages {
    /// Returns its number.
    pub(super) fn push(&mut self, events: usize, finished: Finished) -> u64 {
        match self.open.back_mut().filter(|_| events == 0) {
            // A filter may empty page after page while an outage pins the first.
            Some((_, last)) => last.then(finished),
            None => self.open.push_back((events, finished)),
        }
        self.first + self.open.len() as u64 - 1
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(super) fn page(&mut self, page: u64) -> &mut Finished {
        &mut self.open[(page - self.first) as usize].1
    }

    /// Says that one of this page's events has left the window.
    pub(super) fn finish_event(&mut self, page: u64) -> &mut Finished {
        let (unfinished, finished) = &mut self.open[(page - self.first) as usize];
        *unfinished -= 1;
        finished
    }

    /// Takes the oldest pages whose every event has left.
    pub(super) fn take_finished(&mut self) -> Option<Finished> {
        let mut all = None::<Finished>;
        while let Some((_, finished)) = self.open.pop_front_if(|(unfinished, _)| *unfinished == 0) {
            self.first += 1;
            all.get_or_insert_default().then(finished);
        }
        all
    }

    pub(super) fn positions(&self) -> impl Iterator<Item = i64> {
        self.open.iter().flat_map(|(_, finished)| finished.positions.iter().copied())
    }
}
