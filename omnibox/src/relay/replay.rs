//! Has a relay send again events that it has passed.
//!
//! A compacted topic keeps whichever record of a key came last, so no copy goes without its key's latest event behind it.

use std::{
    collections::{BTreeSet, HashMap},
    ops::RangeInclusive,
};

use chrono::{DateTime, Utc};

use crate::{
    message::Lane,
    store::{Events, Outline, QueueId, Tx},
};

/// A relay keeps each stretch in memory.
pub(crate) const MOST_RUNS: usize = 500_000;

/// What may have left an old record as the last of its key.
#[derive(Clone, Default)]
pub(super) struct Strays {
    pub positions: BTreeSet<i64>,
    /// Of stored events, which have no position.
    pub lanes: BTreeSet<Lane>,
}

/// The newest event of a key that has been met.
#[derive(Clone, Copy, Default)]
struct Latest {
    position: i64,
    /// It is neither the stray itself, nor in a run.
    is_missing: bool,
}

/// A search of the log in steps, and what it has found.
pub(crate) struct Replaying {
    relay: QueueId,
    wanted: Events,
    strays: BTreeSet<i64>,
    /// The keys of wanted events must be followed.
    follows_keys: bool,
    /// A filter may pass over a key's latest event, so all later ones are read again.
    is_filtered: bool,
    /// The relay's cursor at the start.
    passed: i64,
    gaps: Vec<(i64, i64)>,
    keys: HashMap<Lane, Latest>,
    /// They hold no other event.
    runs: Vec<(i64, i64)>,
    /// The last run goes on unless an event that is not wanted comes next.
    is_open: bool,
    pub events: usize,
    pub oldest: Option<DateTime<Utc>>,
}

type Steps = Vec<RangeInclusive<i64>>;

impl Replaying {
    /// With the ranges to [search](Self::search). A destination that `keeps_last` may keep only a key's last record.
    pub(crate) async fn of(
        tx: &mut Tx<'_>,
        relay: QueueId,
        wanted: Events,
        keeps_last: bool,
    ) -> sqlx::Result<(Self, Steps)> {
        let (passed, gaps) = tx.saved_cursor(relay).await?;
        let top = if keeps_last { passed } else { passed.min(*wanted.positions.end()) };
        let steps = tx.log_steps(*wanted.positions.start()..=top).await?;
        let (strays, keys, runs, events, oldest) = Default::default();
        let follows_keys = keeps_last && !wanted.is_open_ended();
        let (is_filtered, is_open) = (tx.splits_keys(relay).await?, false);
        Ok((
            Self {
                relay,
                wanted,
                strays,
                follows_keys,
                is_filtered,
                passed,
                gaps,
                keys,
                runs,
                is_open,
                events,
                oldest,
            },
            steps,
        ))
    }

    /// Of nothing but the latest events of these strays' keys.
    pub(super) async fn after(
        tx: &mut Tx<'_>,
        relay: QueueId,
        Strays { positions, lanes }: Strays,
    ) -> sqlx::Result<(Self, Steps)> {
        let first = positions.first().filter(|_| lanes.is_empty()).copied().unwrap_or(0);
        let (none, steps) = Self::of(tx, relay, Events::all().positions(first..=-1), true).await?;
        let keys = lanes.into_iter().map(|lane| (lane, Latest::default())).collect();
        Ok((Self { strays: positions, keys, ..none }, steps))
    }

    pub(crate) fn runs(&self) -> usize {
        self.runs.len()
    }

    pub(crate) fn keys(&self) -> usize {
        self.keys.len()
    }

    /// Drops the oldest stretches beyond the limit, and returns whether there were any.
    pub(super) fn keep_latest(&mut self) -> bool {
        self.runs.drain(..self.runs.len().saturating_sub(MOST_RUNS)).len() > 0
    }

    pub(crate) async fn search(&mut self, tx: &mut Tx<'_>, range: &RangeInclusive<i64>) -> sqlx::Result<()> {
        tx.outline(&self.wanted.clone(), range, |event| self.meet(&event)).await
    }

    fn meet(&mut self, &Outline { position, published_at, topic, key, is_wanted }: &Outline<'_>) {
        let is_followed = is_wanted && self.follows_keys || self.strays.contains(&position);
        let lane = key
            .filter(|_| is_followed || !self.keys.is_empty())
            .map(|key| Lane::keyed(topic, key.as_bytes()));
        let mut in_run = is_wanted;
        match lane.map(|lane| (lane, self.keys.get_mut(&lane))) {
            Some((_, Some(latest))) => {
                in_run |= self.is_filtered;
                if position > latest.position {
                    *latest = Latest { position, is_missing: !in_run };
                }
            }
            Some((lane, None)) if is_followed => {
                _ = self.keys.insert(lane, Latest { position, is_missing: false })
            }
            _ => {}
        }
        if in_run {
            let first = self.runs.pop_if(|_| self.is_open).map_or(position, |(first, _)| first);
            self.runs.push((first, position));
        }
        if is_wanted {
            self.events += 1;
            self.oldest = self.oldest.or(Some(published_at));
        }
        self.is_open = in_run;
    }

    /// Catches up with what the relay has passed during the search, and has it start over with all that was found.
    pub(crate) async fn finish(mut self, tx: &mut Tx<'_>) -> sqlx::Result<()> {
        tx.end_term(self.relay).await?;
        let (passed, gaps) = tx.saved_cursor(self.relay).await?;
        if !self.wanted.is_open_ended() {
            self.wanted = Events::all().positions(RangeInclusive::new(0, -1));
        }
        let filled =
            std::mem::take(&mut self.gaps).into_iter().filter(|gap| gaps.binary_search(gap).is_err());
        for (low, high) in filled.chain([(self.passed + 1, passed)]) {
            self.is_open = false;
            self.search(tx, &(low..=high)).await?;
        }
        // Unless the replay is stored behind it, a held key's latest event has yet to be sent.
        if self.events == 0 {
            tx.held_lanes(self.relay).await?.iter().for_each(|lane| _ = self.keys.remove(lane));
        }
        self.keys.retain(|_, latest| latest.is_missing);
        self.runs.extend(self.keys.values().map(|latest| (latest.position, latest.position)));
        tx.reopen(self.relay, &self.runs).await
    }
}
