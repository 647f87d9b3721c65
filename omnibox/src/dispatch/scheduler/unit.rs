//! What the scheduler takes, and what it hands to a worker.

use std::time::Instant;

use super::Downstream;
use crate::message::Lane;

/// Messages with one key run in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::dispatch) enum Key {
    Live(Lane),
    /// Stored messages of one lane that were read together. The lane's hold keeps its live messages behind them.
    Stored(u64),
}

/// What the scheduler asks of a message.
pub(in crate::dispatch) trait Schedulable {
    fn key(&self) -> Key;
    /// How much of the buffer it takes.
    fn weight(&self) -> usize;
    /// `None` if no handler is to be called for it.
    fn downstream(&self) -> Option<&Downstream>;
    fn batch_size(&self) -> usize;
    fn batches_with(&self, other: &Self) -> bool;
    /// It is to be stored before it runs.
    fn must_store(&self) -> bool;
    /// It will be dropped, and waits for no downstream.
    fn is_withdrawn(&self) -> bool;
    /// It goes back to its line.
    fn pause(&mut self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::dispatch) enum Action {
    Run,
    /// Store them without a call.
    Store,
}

/// Messages that one worker sees through together. A single message is a batch of one.
#[must_use = "its keys are busy until it is finished"]
pub(in crate::dispatch) struct Unit<M> {
    pub action: Action,
    /// Those that are not completed yet, each key's in order.
    pub jobs: Vec<M>,
    /// Those whose key has turned out to be held. They are stored next, with all that waits behind them.
    pub held: Vec<M>,
    /// Those that a call has not come to.
    pub(super) left: Vec<M>,
    /// The stored messages behind these are no longer to run.
    pub drops_rest: bool,
    /// Each with the number of its messages.
    pub(super) keys: Vec<(Key, usize)>,
    pub(super) limit: usize,
    pub(super) began: Instant,
    pub(super) is_live_batch: bool,
    pub(super) is_filling: bool,
}

impl<M> Unit<M> {
    pub(super) fn new(action: Action, limit: usize, began: Instant) -> Self {
        let (jobs, held, left, keys) = Default::default();
        Self {
            action,
            jobs,
            held,
            left,
            drops_rest: false,
            keys,
            limit,
            began,
            is_live_batch: false,
            is_filling: false,
        }
    }

    pub(in crate::dispatch) fn empty(now: Instant) -> Self {
        Self::new(Action::Run, 0, now)
    }

    pub(in crate::dispatch) fn put_back_after(&mut self, done: usize) {
        self.left = self.jobs.split_off(done);
    }

    /// Has its messages come again in batches of half the size, to find the one that fails.
    pub(in crate::dispatch) fn split(&mut self) {
        self.limit = self.jobs.len().div_ceil(2);
    }

    /// How many messages it has been given.
    pub(super) fn size(&self) -> usize {
        self.keys.iter().map(|(_, count)| count).sum()
    }
}
