//! The keys that this process has claimed, and how far each has come.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::store::{Claim, Head, HeadName, Onward, Prefetch};

/// How long a claim is kept while its key has more.
const CLAIM_TURN: Duration = Duration::from_secs(1);
/// A key that has run all that was read this soon after its claim shows that more could be claimed, and none wait long.
const QUICK: Duration = Duration::from_millis(250);
/// The most keys that are claimed beyond one for each worker.
const MOST_AHEAD: usize = 256;

#[derive(Default)]
pub(super) struct Claims {
    held: HashMap<Claim, Held>,
    reads: u64,
    ahead: Ahead,
    /// Keys that may end before the next look is called for.
    slack: usize,
}

struct Held {
    /// What it needed when it was claimed, and what it needs when nothing is wrong.
    needs: String,
    usual_needs: String,
    since: Instant,
    /// Its messages that are with the scheduler.
    scheduled: usize,
    /// Messages that have run, and are still stored.
    sent: Vec<HeadName>,
    /// Once none is scheduled: how much to read next.
    wants: Option<Prefetch>,
}

/// Keys that have been quick since the last look, by what they needed.
#[derive(Default)]
pub(super) struct Ahead(HashMap<String, usize>);

impl Ahead {
    /// How many more than the workers may be claimed.
    pub(super) fn in_all(&self) -> usize {
        MOST_AHEAD.min(4 * self.0.values().sum::<usize>())
    }

    pub(super) fn of(&self, needs: &str) -> usize {
        self.0.get(needs).map_or(0, |quick| MOST_AHEAD.min(4 * quick))
    }
}

impl Claims {
    pub(super) fn len(&self) -> usize {
        self.held.len()
    }

    pub(super) fn all(&self) -> Vec<Claim> {
        self.held.keys().copied().collect()
    }

    pub(super) fn needing(&self, needs: &str) -> usize {
        self.held.values().filter(|held| held.needs == needs).count()
    }

    /// Returns whether the claim that had lapsed on its key was another's.
    pub(super) fn add(
        &mut self,
        claim: Claim,
        lapsed: Option<Claim>,
        needs: &str,
        usual_needs: String,
    ) -> bool {
        let (needs, since) = (needs.into(), Instant::now());
        self.held
            .insert(claim, Held { needs, usual_needs, since, scheduled: 0, sent: Vec::new(), wants: None });
        lapsed.is_some_and(|lapsed| !self.held.contains_key(&lapsed))
    }

    pub(super) fn remove(&mut self, claim: Claim) {
        self.held.remove(&claim);
    }

    /// Says that so many of its messages have been read, and returns the number of that read.
    pub(super) fn begin(&mut self, claim: Claim, messages: usize) -> u64 {
        self.held.entry(claim).and_modify(|held| (held.scheduled, held.wants) = (messages, None));
        self.reads += 1;
        self.reads
    }

    /// Says that so many of its messages have ended. Returns whether more are scheduled, and are to run.
    pub(super) fn move_on(&mut self, claim: Claim, ended: usize, onward: Onward, prefetch: Prefetch) -> bool {
        let Some(held) = self.held.get_mut(&claim) else { return false };
        held.scheduled -= ended;
        match onward {
            Onward::Released => self.remove(claim),
            Onward::Next if held.scheduled > 0 && held.since.elapsed() < CLAIM_TURN => return true,
            Onward::Next | Onward::Reread => {
                held.wants = Some(prefetch);
                if held.since.elapsed() < QUICK && prefetch.messages > 1 {
                    *self.ahead.0.entry(held.needs.clone()).or_default() += 1;
                }
            }
        }
        false
    }

    /// After a key has run all that was read. With plenty claimed, the next look can wait until it has more to do.
    pub(super) fn needs_look(&mut self) -> bool {
        self.slack = self.slack.saturating_sub(1);
        self.slack == 0
    }

    pub(super) fn has_plenty(&mut self, workers: usize) -> bool {
        self.slack = self.len().saturating_sub(workers) / 2;
        self.slack > 0
    }

    pub(super) fn take_ahead(&mut self) -> Ahead {
        std::mem::take(&mut self.ahead)
    }

    /// Those that have had their turn, and should let others have one.
    pub(super) fn spent(&self) -> Vec<Claim> {
        let is_spent = |held: &Held| held.wants.is_some() && held.since.elapsed() >= CLAIM_TURN;
        self.held.iter().filter(|(_, held)| is_spent(held)).map(|(claim, _)| *claim).collect()
    }

    /// Those that want more for batches, or the others, and the least that any of them wants.
    pub(super) fn wanting(&self, is_batched: bool) -> Option<(Vec<Claim>, Prefetch)> {
        let wanted = |(claim, held): (&Claim, &Held)| {
            Some((*claim, held.wants.filter(|it| it.is_batched == is_batched)?))
        };
        let (claims, wants): (Vec<_>, Vec<_>) = self.held.iter().filter_map(wanted).unzip();
        Some((claims, wants.into_iter().min_by_key(|wants| wants.messages)?))
    }

    pub(super) fn usual_needs(&self, claims: &[Claim]) -> HashMap<Claim, String> {
        claims.iter().filter_map(|claim| Some((*claim, self.held.get(claim)?.usual_needs.clone()))).collect()
    }

    pub(super) fn note_sent(&mut self, claim: Claim, heads: &[&Head]) {
        self.held.entry(claim).and_modify(|held| held.sent.extend(heads.iter().map(|head| head.name())));
    }

    pub(super) fn sent(&self, claims: &[Claim]) -> Vec<HeadName> {
        claims.iter().filter_map(|claim| self.held.get(claim)).flat_map(|held| held.sent.clone()).collect()
    }

    /// Says that what was [sent](Self::sent) has been deleted, and returns how many that is.
    pub(super) fn forget_sent(&mut self, claims: &[Claim]) -> usize {
        claims
            .iter()
            .filter_map(|claim| Some(std::mem::take(&mut self.held.get_mut(claim)?.sent).len()))
            .sum()
    }
}
