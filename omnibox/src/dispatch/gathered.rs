//! Arrivals that are taken off the board together, and marked together.

use super::{
    Dispatcher,
    board::Board,
    job::{Job, Queued, Running},
};
use crate::store::{Basis, Tx};

/// A running arrival and those that have joined it, each key's together and in order.
pub(super) struct Gathered<'a> {
    board: &'a Board,
    first: &'a Running,
    others: Vec<Running>,
}

impl<'a> Gathered<'a> {
    /// `limit` counts the first.
    pub(super) fn new(
        board: &'a Board,
        first: &'a Running,
        limit: usize,
        alike: impl Fn(&Queued) -> bool,
    ) -> Self {
        Self { board, first, others: board.gather(first.lane, limit - 1, alike) }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Queued> {
        std::iter::once(self.first).chain(&self.others).map(|each| &**each)
    }

    /// Lets all their keys move on, and takes the next job that is ready.
    pub(super) fn finish(self) -> Option<Job> {
        let keys = self.others.chunk_by(|one, next| one.lane == next.lane).map(|of_key| of_key[0].lane);
        self.board.finish_all(keys.filter(|lane| *lane != self.first.lane));
        self.board.finish(Some(self.first), None)
    }
}

impl Dispatcher {
    /// Says that these have been handled, or `stored`, unless they had been `marked` before.
    pub(super) fn report(&self, part: &[&Queued], marked: &[bool], stored: bool) {
        newly(part, marked).next().inspect(|first| self.marked(first));
        self.context.stats.counts().duplicates.add(marked.iter().filter(|new| !**new).count());
        part.iter().zip(marked).for_each(|(each, new)| each.done(stored && *new));
    }
}

pub(super) async fn mark(tx: &mut Tx<'_>, basis: Basis, part: &[&Queued]) -> sqlx::Result<Vec<bool>> {
    tx.mark_all(basis, &Vec::from_iter(part.iter().map(|each| (each.stream, &*each.message)))).await
}

/// Those that this transaction has marked.
pub(super) fn newly<'a>(part: &[&'a Queued], marked: &[bool]) -> impl Iterator<Item = &'a Queued> {
    part.iter().zip(marked).filter(|(_, new)| **new).map(|(each, _)| *each)
}
