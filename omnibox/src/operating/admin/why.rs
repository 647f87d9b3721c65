//! Where a key's events are.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::{Admin, control::feed_of, erase::logged_key};
use crate::{
    Result,
    inbox::DOWNSTREAM,
    message::Lane,
    store::{
        Count, Events, LoggedEvent, MessageState, Queue, QueueRow, Slowdown, StoredMessage, Tx, transact,
    },
};

/// All that this database knows of one topic and key.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// When it was asked, by the database's clock.
    pub at: DateTime<Utc>,
    /// The relays and groups that have messages of the key stored: for each, those that hold it, and those that do not.
    pub holds: Vec<Hold>,
    /// The newest event of the key in the log. It is not looked for while the key is held.
    pub latest: Option<LatestEvent>,
    /// Its events that are not due yet.
    pub delayed: Option<Delayed>,
    /// Every relay, and the groups that consume the topic, of those that are paused or that no process runs.
    pub stopped: Vec<Stopped>,
    /// What relays and groups are holding back of the topic.
    #[serde(serialize_with = "super::json::slowdowns")]
    pub slowdowns: Vec<(Queue, Slowdown)>,
}

/// Events that wait for their time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Delayed {
    /// How many there are.
    pub events: u64,
    /// When the first is due.
    pub first_due_at: DateTime<Utc>,
}

/// A relay or a group that is not at work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stopped {
    /// Which it is.
    pub queue: Queue,
    /// [`Wait::Resume`] or [`Wait::Replica`].
    pub waits_for: Wait,
}

/// A stored message, and those of its key behind it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Hold {
    /// The first.
    pub message: StoredMessage,
    /// What that waits for.
    pub waits_for: Wait,
    /// How many more there are.
    pub behind: Count,
}

impl Hold {
    /// Whether [`Admin::retry`] would do anything for it.
    pub fn can_be_retried(&self) -> bool {
        matches!(self.waits_for, Wait::Operator | Wait::Retry(_)) && self.message.error.is_some()
    }
}

/// What must happen before work goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wait {
    /// An operator must retry or discard it.
    Operator,
    /// The relay or group must be resumed.
    Resume,
    /// A process must run the relay or group.
    Replica,
    /// A binary must run that has a handler for its type and version.
    Handler,
    /// It is tried at this time.
    Retry(DateTime<Utc>),
    /// Nothing: it is running.
    Running,
}

/// An event, and how far it has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LatestEvent {
    /// The event.
    pub event: LoggedEvent,
    /// For every relay, and each group on this database that consumes its topic.
    pub whereabouts: Vec<(Queue, Whereabouts)>,
}

/// What a relay or a group has done with an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Whereabouts {
    /// It has not come to it, or is working on it. An event that a group ignores leaves no trace, and stays so.
    Pending,
    /// It has stored it.
    Stored,
    /// A relay has sent it or filtered it out; a group has handled or skipped it; or an operator has discarded it.
    Done,
}

impl Admin {
    /// Says what holds a key and what waits behind it, or else how far its newest event has come. That may read the
    /// whole log.
    pub async fn why(&self, topic: &str, key: impl AsRef<[u8]>) -> Result<Explanation> {
        let (key, all) = (key.as_ref(), self.queues().await?);
        let lane = Lane::keyed(topic, key);
        let (mut explanation, concerned) = transact!(self.store, OperatorRead, |tx| {
            let mut found = Explanation {
                at: tx.now().await?,
                holds: Vec::new(),
                latest: None,
                delayed: None,
                stopped: Vec::new(),
                slowdowns: Vec::new(),
            };
            let mut concerned = Vec::new();
            for row in &all {
                let of_topic = tx.slowdowns(row.id).await?.into_iter().filter(|each| each.concerns(topic));
                found.slowdowns.extend(of_topic.map(|each| (row.queue.clone(), each)));
            }
            // A local group's relay is part of that group.
            let feeds: Vec<_> = all.iter().filter_map(|row| feed_of(&all, &row.queue)).collect();
            for row in all.iter().filter(|row| !feeds.iter().any(|feed| feed.id == row.id)) {
                let stream = tx
                    .streams(row.id)
                    .await?
                    .into_iter()
                    .find(|(name, _)| name == topic)
                    .map(|(_, stream)| stream);
                if stream.is_none() && matches!(row.queue, Queue::Group(_)) {
                    continue;
                }
                let stopped = match row.paused_at {
                    Some(_) => Some(Wait::Resume),
                    None => tx.replicas(row.id).await?.is_empty().then_some(Wait::Replica),
                };
                found
                    .stopped
                    .extend(stopped.map(|waits_for| Stopped { queue: row.queue.clone(), waits_for }));
                for lane in [lane, lane.aside()] {
                    found.holds.extend(hold(&mut tx, row, lane, stopped).await?);
                }
                concerned.push((row, stream));
            }
            if let Some(key) = logged_key(key) {
                let (count, first) = tx.delayed_of(topic, key).await?;
                found.delayed =
                    first.map(|first_due_at| Delayed { events: count.unsigned_abs(), first_due_at });
            }
            (found, concerned)
        })?;

        let is_held = explanation.holds.iter().any(|hold| hold.message.holds_key);
        let Some(key) = logged_key(key).filter(|_| !is_held) else { return Ok(explanation) };
        let Some(event) = self.events(Events::all().key(topic, key), 1).await?.pop() else {
            return Ok(explanation);
        };
        let whereabouts = transact!(self.store, OperatorRead, |tx| {
            let mut whereabouts = Vec::new();
            for (row, stream) in concerned {
                let reached = match stream {
                    Some(stream) => tx.is_marked(stream, event.id).await?,
                    None => tx.has_passed(row.id, event.position).await?,
                };
                let stored = tx.is_in_lane(row.id, lane, event.id).await?
                    || tx.is_in_lane(row.id, lane.aside(), event.id).await?;
                let place = match (stored, reached) {
                    (true, _) => Whereabouts::Stored,
                    (false, true) => Whereabouts::Done,
                    (false, false) => Whereabouts::Pending,
                };
                whereabouts.push((row.queue.clone(), place));
            }
            whereabouts
        })?;
        explanation.latest = Some(LatestEvent { event, whereabouts });
        Ok(explanation)
    }
}

async fn hold(
    tx: &mut Tx<'_>,
    row: &QueueRow,
    lane: Lane,
    stopped: Option<Wait>,
) -> sqlx::Result<Option<Hold>> {
    let first = tx.lane_front(row.id, lane, 1).await?;
    let Some(message) = tx.load(&first).await?.pop() else { return Ok(None) };
    let is_route = |needs: &str| {
        matches!(row.queue, Queue::Group(_)) && !needs.is_empty() && !needs.starts_with(DOWNSTREAM)
    };
    let waits_for = match (tx.hold(row.id, lane).await?, stopped) {
        _ if message.state != MessageState::Waiting => Wait::Operator,
        (_, Some(stopped)) => stopped,
        (Some((_, true, _)), _) => Wait::Running,
        (Some((_, _, needs)), _) if is_route(&needs) => Wait::Handler,
        (Some((Some(due), ..)), _) => Wait::Retry(due),
        _ => Wait::Operator,
    };
    let mut behind = tx.count_lane(row.id, lane).await?;
    behind.value = behind.value.saturating_sub(1);
    Ok(Some(Hold { message, waits_for, behind }))
}
