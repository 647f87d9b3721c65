//! Searching, following and replaying the log.

use std::{collections::VecDeque, fmt, ops::RangeInclusive};

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::Admin;
use crate::{
    Error, Result,
    inbox::MARK_MARGIN,
    relay,
    store::{Events, LoggedEvent, Queue, Replayed, transact},
};

/// Positions searched in one transaction.
const STEP: i64 = 50_000;
/// A relay keeps each stretch of a replay in memory.
const MOST_RUNS: usize = 500_000;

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
        let reader = AbortOnDropHandle::new(tokio::spawn(relay::tail(self.store.clone(), sender).await?));
        Ok(Tail { pages, reader: Some(reader), read: VecDeque::new(), which })
    }

    /// Has a relay send again those of these events that it has passed, in order and under the same ids, and returns
    /// how many. Groups that have had them count them as duplicates. New events wait until they have been sent.
    ///
    /// # Errors
    /// [`Error::Refused`], before anything is sent, if one is [too old](Replay::new), or if they lie in over
    /// 500,000 separate stretches of the log.
    pub async fn replay(&self, relay: &str, replay: impl Into<Replay>) -> Result<u64> {
        let (Replay { events, of_any_age }, relay) = (replay.into(), self.find(&Queue::relay(relay)).await?);
        let (steps, mut deed) =
            (self.steps(&events).await?, self.deed("replay", format!("{events} to {}", relay.queue)));
        let (too_old, mut runs) =
            (transact!(self.store, Read, |tx| tx.now().await?)? - MARK_MARGIN, Replayed::default());
        for (done, range) in steps.iter().enumerate() {
            transact!(self.store, OperatorRead, |tx| tx
                .passed_runs(relay.id, &events, range, &mut runs)
                .await?)?;
            if let Some(oldest) = runs.oldest.filter(|oldest| !of_any_age && *oldest < too_old) {
                return Err(Error::Refused(format!(
                    "the first of these events is from {oldest:?}, and a group that has pruned its mark would handle it twice: \
                     replay the last 7 days only, or say that any age is meant (`--of-any-age`)"
                )));
            }
            if runs.ranges.len() > MOST_RUNS {
                return Err(Error::Refused(format!(
                    "these events lie in over {MOST_RUNS} separate stretches of the log: replay fewer at a time, or a range \
                     with no other filter"
                )));
            }
            self.report("log", done as f64, steps.len() as f64);
        }
        if !self.dry_run && runs.events > 0 {
            transact!(self.store, Operator, |tx| {
                tx.reopen(relay.id, &runs).await?;
                tx.record(&mut deed, runs.events).await?;
            })?;
        }
        Ok(runs.events as u64)
    }

    /// Ranges of positions that cover these events, lowest first.
    pub(super) async fn steps(&self, which: &Events) -> Result<Vec<RangeInclusive<i64>>> {
        self.store.ensure_migrated().await?;
        transact!(self.store, OperatorRead, |tx| {
            let (mut steps, mut rest) = (Vec::new(), which.positions.clone());
            let top = tx.log_extent(&rest).await?.map_or(0, |(_, top)| top);
            // A sequence may have jumped, so each step begins at an event.
            while let Some((low, _)) = tx.log_extent(&rest).await? {
                let high = top.min(low.saturating_add(STEP - 1));
                steps.push(low..=high);
                rest = high + 1..=top;
            }
            steps
        })
    }
}
