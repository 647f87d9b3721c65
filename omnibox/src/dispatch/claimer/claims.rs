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
    claimed: HashMap<Claim, Claimed>,
    reads: u64,
    ahead: Headroom,
    /// Keys that may end before the next look is called for.
    slack: usize,
}

struct Claimed {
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
pub(super) struct Headroom(HashMap<String, usize>);

impl Headroom {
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
        self.claimed.len()
    }

    pub(super) fn all(&self) -> Vec<Claim> {
        self.claimed.keys().copied().collect()
    }

    pub(super) fn needing(&self, needs: &str) -> usize {
        self.claimed.values().filter(|claimed| claimed.needs == needs).count()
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
        self.claimed.insert(
            claim,
            Claimed { needs, usual_needs, since, scheduled: 0, sent: Vec::new(), wants: None },
        );
        lapsed.is_some_and(|lapsed| !self.claimed.contains_key(&lapsed))
    }

    pub(super) fn remove(&mut self, claim: Claim) {
        self.claimed.remove(&claim);
    }

    /// Says that so many of its messages have been read, and returns the number of that read.
    pub(super) fn begin(&mut self, claim: Claim, messages: usize) -> u64 {
        self.claimed.entry(claim).and_modify(|claimed| (claimed.scheduled, claimed.wants) = (messages, None));
        self.reads += 1;
        self.reads
    }

    /// Says that so many of its messages have ended. Returns whether more are scheduled, and are to run.
    pub(super) fn move_on(&mut self, claim: Claim, ended: usize, onward: Onward, prefetch: Prefetch) -> bool {
        let Some(claimed) = self.claimed.get_mut(&claim) else { return false };
        claimed.scheduled -= ended;
        match onward {
            Onward::Released => self.remove(claim),
            Onward::Next if claimed.scheduled > 0 && claimed.since.elapsed() < CLAIM_TURN => return true,
            Onward::Next | Onward::Reread => {
                claimed.wants = Some(prefetch);
                if claimed.since.elapsed() < QUICK && prefetch.messages > 1 {
                    *self.ahead.0.entry(claimed.needs.clone()).or_default() += 1;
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

    pub(super) fn take_ahead(&mut self) -> Headroom {
        std::mem::take(&mut self.ahead)
    }

    /// Those that have had their turn, and should let others have one.
    pub(super) fn spent(&self) -> Vec<Claim> {
        let is_spent = |claimed: &Claimed| claimed.wants.is_some() && claimed.since.elapsed() >= CLAIM_TURN;
        self.claimed.iter().filter(|(_, claimed)| is_spent(claimed)).map(|(claim, _)| *claim).collect()
    }

    /// Those that want more for batches, or the others, and the least that any of them wants.
    pub(super) fn wanting(&self, is_batched: bool) -> Option<(Vec<Claim>, Prefetch)> {
        let wanted = |(claim, claimed): (&Claim, &Claimed)| {
            Some((*claim, claimed.wants.filter(|it| it.is_batched == is_batched)?))
        };
        let (claims, wants): (Vec<_>, Vec<_>) = self.claimed.iter().filter_map(wanted).unzip();
        Some((claims, wants.into_iter().min_by_key(|wants| wants.messages)?))
    }

    pub(super) fn usual_needs(&self, claims: &[Claim]) -> HashMap<Claim, String> {
        claims
            .iter()
            .filter_map(|claim| Some((*claim, self.claimed.get(claim)?.usual_needs.clone())))
            .collect()
    }

    pub(super) fn note_sent(&mut self, claim: Claim, heads: &[&Head]) {
        self.claimed
            .entry(claim)
            .and_modify(|claimed| claimed.sent.extend(heads.iter().map(|head| head.name())));
    }

    pub(super) fn sent(&self, claims: &[Claim]) -> Vec<HeadName> {
        claims
            .iter()
            .filter_map(|claim| self.claimed.get(claim))
            .flat_map(|claimed| claimed.sent.clone())
            .collect()
    }

    /// Says that what was [sent](Self::sent) has been deleted, and returns how many that is.
    pub(super) fn forget_sent(&mut self, claims: &[Claim]) -> usize {
        claims
            .iter()
            .filter_map(|claim| Some(std::mem::take(&mut self.claimed.get_mut(claim)?.sent).len()))
            .sum()
    }
}
