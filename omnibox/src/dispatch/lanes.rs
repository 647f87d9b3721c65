//! The lanes that this process has claimed, and how far each has come.
//!
//! A lane's messages are read in runs. Those whose run has ended are moved on together, in one transaction, so
//! that a stored message costs its worker no more statements than an arrival does.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{Dispatcher, job::Stored};
use crate::{
    Result,
    store::{Claim, HeadName, Heads, RUN_BYTES, transact},
};

/// How long a claim is kept while its lane has more.
const CLAIM_TURN: Duration = Duration::from_secs(1);
const LONGEST_RUN: usize = 64;
/// A lane that ends its run this soon after its claim shows that more could be claimed, and none wait long.
const QUICK: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Lanes {
    pub held: HashMap<Claim, Held>,
    /// Runs that have ended quickly since the last look, by the route that they needed.
    pub quick: HashMap<String, usize>,
    /// Runs that may end before the next look is called for.
    pub slack: usize,
    /// When one was last claimed for a handler that is out.
    pub probed_at: Option<Instant>,
}

pub(super) struct Held {
    pub needs: String,
    since: Instant,
    /// What is left of its run, and when that was read.
    run: Heads,
    read_at: Instant,
    /// Events of a relay that the broker has acknowledged, and that are still stored.
    sent: Vec<HeadName>,
    /// Once its run has ended: how many messages to read for the next.
    wants: Option<usize>,
}

impl Held {
    pub(super) fn new(needs: String, run: Heads) -> Self {
        Self { needs, since: Instant::now(), run, read_at: Instant::now(), sent: Vec::new(), wants: None }
    }

    pub(super) fn next(&mut self, claim: Claim) -> Option<Stored> {
        let next = Stored::new(claim, self.run.pop_front()?, self.read_at);
        Some(Stored { spent: self.since.elapsed() > CLAIM_TURN, ..next })
    }
}

/// What is known of a lane once its head has been dealt with.
pub(super) enum Onward {
    /// The head has left it.
    Next,
    /// It is not as it was read.
    Reread,
    /// Its claim has been given up.
    Released,
}

impl Dispatcher {
    /// The message that runs after this one, if it has been read.
    pub(super) fn next_in_lane(&self, Stored { claim, head, .. }: &Stored, onward: Onward) -> Option<Stored> {
        let mut guard = self.lanes.lock();
        let Lanes { held, quick, slack, .. } = &mut *guard;
        let (lane, size) = (held.get_mut(claim)?, head.message.record.size());
        match onward {
            Onward::Released => drop(held.remove(claim)),
            Onward::Next if !lane.run.is_empty() => {
                let next = lane.next(*claim);
                drop(guard);
                return next.map(|next| self.admit(next));
            }
            Onward::Next | Onward::Reread => {
                lane.wants = Some((RUN_BYTES / size.max(1)).clamp(1, LONGEST_RUN));
                if lane.since.elapsed() < QUICK && size < RUN_BYTES {
                    *quick.entry(lane.needs.clone()).or_default() += 1;
                }
            }
        }
        *slack = slack.saturating_sub(1);
        if *slack == 0 {
            self.wake();
        }
        None
    }

    /// Leaves the event to be deleted with the rest of its run. If the process ends first, it is sent again.
    pub(super) fn note_sent(&self, stored: &Stored) {
        if let Some(lane) = self.lanes.lock().held.get_mut(&stored.claim) {
            lane.sent.push(stored.head.name());
        }
    }

    pub(super) fn sent_under(&self, claims: &[Claim]) -> Vec<HeadName> {
        let lanes = self.lanes.lock();
        claims.iter().filter_map(|claim| lanes.held.get(claim)).flat_map(|lane| lane.sent.clone()).collect()
    }

    /// Says that what was [sent under](Self::sent_under) these claims has been deleted.
    pub(super) fn count_sent(&self, claims: &[Claim]) {
        let mut lanes = self.lanes.lock();
        let sent = claims
            .iter()
            .filter_map(|claim| Some(std::mem::take(&mut lanes.held.get_mut(claim)?.sent).len()));
        self.context.stats.counts().relayed.add(sent.sum());
    }

    /// Gives each lane whose run has ended its next, or lets it go.
    pub(super) async fn move_lanes_on(&self) -> Result<()> {
        let wanted = |(claim, lane): (&Claim, &Held)| Some((*claim, lane.wants?));
        let (ended, depths): (Vec<_>, Vec<_>) = self.lanes.lock().held.iter().filter_map(wanted).unzip();
        let Some(depth) = depths.into_iter().min() else { return Ok(()) };
        let (sent, read_at) = (self.sent_under(&ended), Instant::now());
        let mut runs = transact!(self.context.store, Write, |tx| {
            tx.remove(self.queue, &sent).await?;
            tx.advance(self.queue, &ended, depth).await?
        })?;
        self.count_sent(&ended);
        for claim in ended {
            let mut lanes = self.lanes.lock();
            let Some((lane, run)) = lanes.held.remove(&claim).zip(runs.remove(&claim)) else { continue };
            let next =
                lanes.held.entry(claim).or_insert(Held { run, read_at, wants: None, ..lane }).next(claim);
            drop(lanes);
            next.into_iter().for_each(|next| self.board.submit_stored(self.admit(next)));
        }
        Ok(())
    }
}
