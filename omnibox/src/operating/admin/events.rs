//! Searching, following and replaying the log.

use std::{collections::VecDeque, fmt, ops::RangeInclusive};

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::Admin;
use crate::{
    Error, Result,
    relaying::{self, Purpose, Search, is_local_relay},
    store::{Events, LoggedEvent, MARK_MARGIN, Queue, transact},
};

/// A replay that leaves later events out keeps each key in memory, to find its latest.
const MOST_KEYS: usize = 2_000_000;

/// Which events to send again.
#[derive(Clone, Debug)]
#[must_use]
pub struct Replay {
    events: Events,
    of_any_age: bool,
}

impl Replay {
    /// These events, unless one is more than 7 days old: a group may have pruned its mark, and would handle it twice.
    pub fn new(events: Events) -> Self {
        Self { events, of_any_age: false }
    }

    /// Older ones too.
    pub fn of_any_age(self) -> Self {
        Self { of_any_age: true, ..self }
    }
}

impl From<Events> for Replay {
    fn from(events: Events) -> Self {
        Self::new(events)
    }
}

/// Events as they commit, in the order that a relay would send them. See [`Admin::follow`].
pub struct Tail {
    pages: mpsc::Receiver<Vec<LoggedEvent>>,
    reader: Option<AbortOnDropHandle<Result<()>>>,
    read: VecDeque<LoggedEvent>,
    which: Events,
}

impl Tail {
    /// Waits for the next event. It loses none if it is cancelled.
    ///
    /// # Errors
    /// If the database fails. The tail has then ended.
    pub async fn next(&mut self) -> Result<LoggedEvent> {
        loop {
            if let Some(event) = self.read.pop_front() {
                return Ok(event);
            }
            let Some(page) = self.pages.recv().await else { break };
            self.read.extend(page.into_iter().filter(|event| self.which.has(event)));
        }
        if let Some(reader) = self.reader.take() {
            reader.await.map_err(Error::task)??;
        }
        Err(Error::Task("the tail has ended".into()))
    }
}

impl fmt::Debug for Tail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tail").field("which", &self.which).finish_non_exhaustive()
    }
}

impl Admin {
    /// The latest `limit` of these events, newest first. The log has no index but the position, so this reads back
    /// through it until it has that many.
    pub async fn events(&self, which: Events, limit: usize) -> Result<Vec<LoggedEvent>> {
        let (steps, mut found) = (self.steps(&which).await?, Vec::new());
        for (done, range) in steps.iter().rev().enumerate() {
            let room = limit - found.len();
            found.extend(transact!(self.store, OperatorRead, |tx| tx.events(&which, range, room).await?)?);
            if found.len() == limit {
                break;
            }
            self.report("log", done as f64, steps.len() as f64);
        }
        Ok(found)
    }

    /// Those of these events that commit from now on. It registers nothing, and holds back no pruning.
    pub async fn follow(&self, which: Events) -> Result<Tail> {
        self.store.ensure_migrated().await?;
        let (sender, pages) = mpsc::channel(1);
        let reader = AbortOnDropHandle::new(tokio::spawn(relaying::tail(self.store.clone(), sender).await?));
        Ok(Tail { pages, reader: Some(reader), read: VecDeque::new(), which })
    }

    /// Has a relay send again those of these events that it has passed, in order and under the same ids, and returns
    /// how many. Each of their keys' latest event follows, so that it stays the last record of a compacted topic. Groups
    /// that have had them count them as duplicates. New events of their keys wait until they have been sent, and others go on.
    ///
    /// # Errors
    /// [`Error::Refused`], before anything is sent, if one is [too old](Replay::new), if they have over 2,000,000 keys and
    /// leave later events of those out, or while a binary from before format 2 leads the relay.
    pub async fn replay(&self, relay: &str, replay: impl Into<Replay>) -> Result<u64> {
        let purpose = if is_local_relay(relay) { Purpose::OperatorLocally } else { Purpose::Operator };
        let (relay, Replay { events, of_any_age }) = (self.find(&Queue::relay(relay)).await?, replay.into());
        let mut audit = self.audit("replay", format!("{events} to {}", relay.queue));
        let too_old = transact!(self.store, OperatorRead, |tx| tx.now().await?)? - MARK_MARGIN;
        let mut search = Search::of(&self.store, relay.id, events, purpose).await?;
        for (done, range) in search.steps.clone().iter().enumerate() {
            search.step(&self.store, range, !self.dry_run).await?;
            if let Some(oldest) = search.oldest.filter(|oldest| !of_any_age && *oldest < too_old) {
                return Err(Error::Refused(format!(
                    "the first of these events is from {oldest:?}, and a group that has pruned its mark would handle it twice: \
                     replay the last 7 days only, or say that any age is meant (`--of-any-age`)"
                )));
            }
            if search.keys() > MOST_KEYS {
                return Err(Error::Refused(format!(
                    "these events have over {MOST_KEYS} keys: replay fewer at a time, or all from some time on"
                )));
            }
            self.report("log", done as f64, search.steps.len() as f64);
        }
        let count = search.events;
        if !self.dry_run && count > 0 {
            search.end(&self.store).await?;
            transact!(self.store, Operator, |tx| {
                search.begin(&mut tx).await?;
                if tx.has_older_leader(relay.id).await? {
                    return Err(Error::Refused(format!(
                        "an older binary leads {}: upgrade it first",
                        relay.queue
                    )));
                }
                tx.record(&mut audit, count).await?;
            })?;
        }
        Ok(count as u64)
    }

    /// Drops what is left of a relay's [replays](Self::replay), and returns how many events that is. A key that may have had
    /// a copy sent still gets its latest event.
    ///
    /// # Errors
    /// [`Error::Refused`] if the relay filters by type or by a function, so that a key's latest event cannot be told.
    pub async fn cancel_replays(&self, relay: &str) -> Result<u64> {
        let (keeps_last, relay) = (!is_local_relay(relay), self.find(&Queue::relay(relay)).await?);
        let mut audit = self.audit("cancel replays", &relay.queue);
        transact!(self.store, Operator, |tx| {
            if tx.splits_keys(relay.id).await? {
                return Err(Error::Refused(format!(
                    "{} takes only some events of a key, so a replay must go on to each key's latest",
                    relay.queue
                )));
            }
            if !self.dry_run {
                tx.end_term(relay.id).await?;
            }
            let cancelled = tx.cancel_replays(relay.id, keeps_last, !self.dry_run).await?;
            if cancelled > 0 && !self.dry_run {
                tx.record(&mut audit, cancelled).await?;
            }
            cancelled as u64
        })
    }

    /// Ranges of positions that cover these events, lowest first.
    pub(super) async fn steps(&self, which: &Events) -> Result<Vec<RangeInclusive<i64>>> {
        self.store.ensure_migrated().await?;
        transact!(self.store, OperatorRead, |tx| tx.log_steps(which.positions.clone()).await?)
    }
}
