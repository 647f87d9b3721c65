//! Has a relay send again events that it has passed.
//!
//! A search of the log finds their positions, which are then deferred. It also notes their keys: new events of those wait
//! behind the replay, and each copy names the later events of its key. A compacted topic keeps whichever record of a key came
//! last, so no copy goes without its key's latest event behind it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::RangeInclusive,
    sync::Arc,
};

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use uuid::Uuid;

use super::window::{Logged, Page, Window};
use crate::{
    Result,
    message::Lane,
    store::{
        Events, Outline, Positions, QueueId, ReplayKey, RunningReplay, Scope, Stage, Store, Tx, transact,
    },
};

/// Keys that are written in one transaction.
const KEYS_STEP: usize = 20_000;
/// Many are sorted together, so that they fill the index in order.
const KEYS_GATHERED: usize = 400_000;

/// What may have left an old record as the last of its key.
#[derive(Clone, Default)]
pub(super) struct Strays {
    pub positions: BTreeSet<i64>,
    /// Of stored events, which have no position.
    pub lanes: BTreeSet<Lane>,
}

/// Why events are searched for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// An operator's replay, which can be cancelled.
    Operator,
    /// The same, for a destination that keeps every record.
    OperatorLocally,
    Repair,
    /// The relay has yet to pass them, and another has sent them. Only their keys are noted.
    SentByOthers(i64),
}

struct FoundKey {
    /// `None` until one of its events has been met.
    topic: Option<Arc<str>>,
    saved: ReplayKey,
    /// Its latest event is neither the stray itself, nor being sent.
    lacks_latest: bool,
}

/// A search of the log in steps, and what it has found.
pub(crate) struct Search {
    id: Uuid,
    relay: QueueId,
    wanted: Events,
    purpose: Purpose,
    strays: BTreeSet<i64>,
    /// A filter may pass over a key's latest event, so all later ones are sent.
    is_filtered: bool,
    /// The relay's cursor at the start.
    passed: i64,
    gaps: Vec<(i64, i64)>,
    /// Those that have not been written yet.
    keys: HashMap<Lane, FoundKey>,
    positions: BTreeMap<Arc<str>, Positions>,
    pub steps: Vec<RangeInclusive<i64>>,
    pub events: usize,
    pub oldest: Option<DateTime<Utc>>,
}

impl Search {
    pub(crate) async fn of(store: &Store, relay: QueueId, wanted: Events, purpose: Purpose) -> Result<Self> {
        transact!(store, OperatorRead, |tx| {
            let (passed, gaps) = tx.saved_cursor(relay).await?;
            let range = match purpose {
                Purpose::SentByOthers(last) => passed + 1..=last,
                _ => *wanted.positions.start()..=passed,
            };
            let (steps, is_filtered) = (tx.log_steps(range).await?, tx.splits_keys(relay).await?);
            let (id, (strays, keys, positions, events, oldest)) = (Uuid::new_v4(), Default::default());
            Self {
                id,
                relay,
                wanted,
                purpose,
                strays,
                is_filtered,
                passed,
                gaps,
                keys,
                positions,
                steps,
                events,
                oldest,
            }
        })
    }

    /// For nothing but the latest events of these strays' keys.
    pub(super) async fn after(
        store: &Store,
        relay: QueueId,
        Strays { positions, lanes }: Strays,
    ) -> Result<Self> {
        let first = positions.first().filter(|_| lanes.is_empty()).copied().unwrap_or(0);
        let none = Self::of(store, relay, Events::all().positions(first..=-1), Purpose::Repair).await?;
        let unmet = |lane| (lane, FoundKey { topic: None, saved: ReplayKey::default(), lacks_latest: false });
        Ok(Self { strays: positions, keys: lanes.into_iter().map(unmet).collect(), ..none })
    }

    /// How many it has in memory.
    pub(crate) fn keys(&self) -> usize {
        self.keys.len()
    }

    /// Searches one of its [steps](Self::steps). Unless it is `for_real`, it writes nothing.
    pub(crate) async fn step(
        &mut self,
        store: &Store,
        range: &RangeInclusive<i64>,
        for_real: bool,
    ) -> Result<()> {
        transact!(store, OperatorRead, |tx| self.search(&mut tx, range).await?)?;
        // Each later event of such a key is wanted too, so the key need not be remembered.
        if self.wanted.is_open_ended() && self.keys.len() > KEYS_GATHERED {
            if for_real {
                self.write_keys(store).await?;
            }
            self.keys.clear();
        }
        Ok(())
    }

    /// All of its steps.
    pub(super) async fn run(&mut self, store: &Store) -> Result<()> {
        for range in self.steps.clone() {
            self.step(store, &range, true).await?;
        }
        self.end(store).await
    }

    /// After the last step. It leaves [`Self::begin`] only what the relay passes meanwhile to write.
    pub(crate) async fn end(&mut self, store: &Store) -> Result<()> {
        self.write_keys(store).await?;
        self.keys.values_mut().for_each(|key| key.saved.ids.0.clear());
        Ok(())
    }

    async fn write_keys(&self, store: &Store) -> Result<()> {
        let mut keys = Vec::from_iter(
            self.keys.iter().filter(|(_, key)| key.topic.is_some()).map(|(lane, key)| (*lane, &key.saved)),
        );
        keys.sort_unstable_by_key(|(lane, _)| *lane);
        for keys in keys.chunks(KEYS_STEP) {
            store.add_replay_keys(self.relay, self.id, keys).await?;
        }
        Ok(())
    }

    async fn search(&mut self, tx: &mut Tx<'_>, range: &RangeInclusive<i64>) -> sqlx::Result<()> {
        tx.outline(&self.wanted.clone(), range, |event| self.meet(&event)).await
    }

    fn meet(&mut self, &Outline { position, id, published_at, topic, key, is_wanted }: &Outline<'_>) {
        // The relay has yet to send it for the first time.
        let gap = self.gaps.get(self.gaps.partition_point(|(_, high)| *high < position));
        let is_followed = is_wanted || self.strays.contains(&position);
        if gap.is_some_and(|(low, _)| *low <= position) && !self.strays.contains(&position)
            || !is_followed && self.keys.is_empty()
        {
            return;
        }
        let (mut is_sent, lane) = (is_wanted, key.map(|key| Lane::keyed(topic, key.as_bytes())));
        let is_known = lane.is_some_and(|lane| self.keys.contains_key(&lane));
        if !is_followed && !is_known {
            return;
        }
        if !self.positions.contains_key(topic) {
            self.positions.insert(topic.into(), Positions::default());
        }
        if let Some(lane) = lane {
            let saved = ReplayKey { first: position, ..ReplayKey::default() };
            let key = self.keys.entry(lane).or_insert(FoundKey { topic: None, saved, lacks_latest: false });
            key.topic = key.topic.take().or_else(|| Some(self.positions.get_key_value(topic)?.0.clone()));
            is_sent |= is_known && self.is_filtered && self.purpose != Purpose::OperatorLocally;
            if position > key.saved.latest {
                (key.saved.latest, key.lacks_latest) = (position, is_known && !is_sent);
                key.saved.ids.push(id);
            }
        }
        if let Some(positions) = self.positions.get_mut(topic).filter(|_| is_sent) {
            positions.extend([position]);
        }
        if is_wanted {
            self.events += 1;
            self.oldest = self.oldest.or(Some(published_at));
        }
    }

    /// Catches up with what the relay has passed during the search, and has it start over with all that was found.
    pub(crate) async fn begin(mut self, tx: &mut Tx<'_>) -> sqlx::Result<()> {
        tx.end_term(self.relay).await?;
        let mut lasts_to = 0;
        if let Purpose::SentByOthers(last) = self.purpose {
            (lasts_to, self.keys) = (last, HashMap::new());
            self.positions.values_mut().for_each(|positions| *positions = Positions::default());
        } else {
            self.catch_up(tx).await?;
        }
        let changed = self.keys.iter().filter(|(_, key)| !key.saved.ids.0.is_empty());
        tx.add_replay_keys(
            self.relay,
            self.id,
            &Vec::from_iter(changed.map(|(lane, key)| (*lane, &key.saved))),
        )
        .await?;
        let topics = self.positions.keys().map(|topic| topic.to_string()).collect();
        tx.begin_replay(&RunningReplay { id: self.id, topics, lasts_to }).await?;

        self.keys.retain(|_, key| key.lacks_latest && self.purpose != Purpose::OperatorLocally);
        // Unless the replay is stored behind it, a held key's latest event has yet to be sent.
        if self.events == 0 {
            tx.held_among(self.relay, self.keys.keys().copied())
                .await?
                .iter()
                .for_each(|lane| _ = self.keys.remove(lane));
        }
        let mut latest = Vec::from_iter(
            self.keys.values().filter_map(|key| Some((key.topic.as_ref()?, key.saved.latest))),
        );
        latest.sort_unstable();
        let cancellable =
            matches!(self.purpose, Purpose::Operator | Purpose::OperatorLocally).then_some(self.id);
        let next_row = &mut tx.next_deferred_row(self.relay).await?;
        for (topic, found) in &self.positions {
            let (scope, mut last) =
                (Scope { topic: topic.clone(), stage: Stage::Replay }, Positions::default());
            last.extend(latest.iter().filter(|(own, _)| *own == topic).map(|(_, position)| *position));
            tx.defer(self.relay, (&scope, next_row), found, cancellable).await?;
            tx.defer(self.relay, (&scope, next_row), &last, None).await?;
        }
        Ok(())
    }

    async fn catch_up(&mut self, tx: &mut Tx<'_>) -> sqlx::Result<()> {
        let (passed, gaps) = tx.saved_cursor(self.relay).await?;
        if !self.wanted.is_open_ended() {
            self.wanted.positions = RangeInclusive::new(0, -1);
        }
        let before = std::mem::replace(&mut self.gaps, gaps);
        let filled = Vec::from_iter(before.into_iter().filter(|gap| self.gaps.binary_search(gap).is_err()));
        for (low, high) in filled.into_iter().chain([(self.passed + 1, passed)]) {
            self.search(tx, &(low..=high)).await?;
        }
        Ok(())
    }
}

/// The replays that run in one term.
pub(super) struct Replays(pub Mutex<Vec<RunningReplay>>);

impl Replays {
    /// Notes which of a page's events have a key that is being replayed, and has copies name their successors.
    pub(super) async fn annotate(&self, store: &Store, page: &mut Page) -> Result<()> {
        let (ids, topics): (Vec<_>, Vec<_>) =
            self.0.lock().iter().map(|replay| (replay.id, replay.topics.clone())).unzip();
        let topics = HashSet::<String>::from_iter(topics.into_iter().flatten());
        let is_asked =
            |Logged { record, .. }: &&Logged| record.key.is_some() && topics.contains(record.topic());
        let lanes = HashSet::from_iter(
            page.events.iter().filter(|event| !ids.is_empty() && is_asked(event)).map(|event| event.lane),
        );
        if lanes.is_empty() {
            return Ok(());
        }
        let keys = store.replay_keys(&ids, &lanes).await?;
        for event in &mut page.events {
            let Some(key) = keys.get(&event.lane) else { continue };
            event.is_replayed = true;
            if event.position < key.latest {
                key.ids.name_in(&mut event.record);
            }
        }
        Ok(())
    }

    /// Takes out those that have ended, given the relay's saved position.
    pub(super) fn take_ended(&self, window: &Window, passed: i64) -> Vec<Uuid> {
        let has_ended = |replay: &mut RunningReplay| {
            passed >= replay.lasts_to
                && !replay.topics.iter().any(|topic| window.defers(&Arc::from(&**topic)))
        };
        self.0.lock().extract_if(.., has_ended).map(|replay| replay.id).collect()
    }
}
