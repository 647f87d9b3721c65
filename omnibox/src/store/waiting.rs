//! The life cycle of stored messages, for relays and groups alike.
//!
//! A lane with messages has one hold, which says when its head may run. Locks are taken on a message
//! before its hold, and on holds in the order of their lanes.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{
    QueueId, Tx, Xid,
    query::{Query, Row},
};
use crate::message::{Headers, Lane, Message, Origin, Record};

/// What becomes of a message that is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// Runs after `delay`, if it is its lane's head by then, on a binary that knows the route `needs`. Any
    /// knows the empty one. Routes share the workers evenly.
    Waiting {
        delay: Duration,
        needs: String,
    },
    /// As good as dead, but the pipeline's steps are still to be told, after this long.
    Dying(Duration),
    Dead,
    /// Dead, and out of its lane.
    Released,
    /// Stands in no lane.
    Unhandled,
}

impl Fate {
    pub(crate) fn after(delay: Duration) -> Self {
        Self::Waiting { delay, needs: String::new() }
    }

    pub(crate) fn needing(route: impl Into<String>) -> Self {
        Self::Waiting { delay: Duration::ZERO, needs: route.into() }
    }

    fn state(&self) -> &'static str {
        match self {
            Self::Waiting { .. } => "waiting",
            Self::Dying(_) => "dying",
            Self::Dead | Self::Released => "dead",
            Self::Unhandled => "unhandled",
        }
    }

    fn due_in(&self) -> Option<f64> {
        match self {
            Self::Waiting { delay, .. } | Self::Dying(delay) => Some(delay.as_secs_f64()),
            Self::Dead | Self::Released | Self::Unhandled => None,
        }
    }

    fn needs(&self) -> &str {
        if let Self::Waiting { needs, .. } = self { needs } else { "" }
    }

    pub(crate) fn holds_key(&self) -> bool {
        !matches!(self, Self::Released | Self::Unhandled)
    }

    fn lane(&self, lane: Lane) -> Option<Uuid> {
        self.holds_key().then_some(lane.0)
    }
}

/// A message's fate, and what led to it.
#[derive(Clone, Debug)]
pub(crate) struct Standing {
    pub fate: Fate,
    pub attempts: i32,
    /// Transient ones included.
    pub failures: i32,
    pub error: Option<String>,
}

impl Default for Standing {
    /// Never tried, and free to run.
    fn default() -> Self {
        Self { fate: Fate::needing(""), attempts: 0, failures: 0, error: None }
    }
}

/// One worker's right to run a lane. It lapses unless it is renewed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Claim {
    pub lane: Lane,
    token: Uuid,
}

/// The first message of a lane.
pub(crate) struct Head {
    id: i64,
    pub message: Arc<Message>,
    pub attempts: i32,
    pub failures: i32,
    pub solo_runs: i32,
    /// Why it is dying, if it is.
    pub dying_of: Option<String>,
    dead: bool,
}

/// The columns that [`read_message`] reads, and then any others.
macro_rules! select_message {
    ($rest:literal) => {
        concat!("SELECT topic, key, value, headers, source_partition, source_offset, sent_at, ", $rest)
    };
}
pub(super) use select_message;

macro_rules! own_head {
    () => {
        " FROM omnibox.messages WHERE id = $1
          AND EXISTS (SELECT 1 FROM omnibox.holds WHERE queue = $2 AND lane = $3 AND claim = $4)"
    };
}

pub(super) fn read_message(row: &Row) -> sqlx::Result<Arc<Message>> {
    let record = Record {
        topic: row.get::<&str>(0)?.into(),
        key: row.get(1)?,
        value: row.get(2)?,
        headers: Headers::from_packed(row.get(3)?),
    };
    Ok(Message::read(record, Origin { partition: row.get(4)?, offset: row.get(5)?, timestamp: row.get(6)? }))
}

impl Tx<'_> {
    /// Stores messages, in order, at the tails of their lanes.
    pub(crate) async fn enqueue(
        &mut self,
        queue: QueueId,
        all: &[(&Message, &Standing)],
    ) -> sqlx::Result<()> {
        if all.is_empty() {
            return Ok(());
        }
        let heads: BTreeMap<Uuid, &Fate> = all
            .iter()
            .rev()
            .filter_map(|(message, Standing { fate, .. })| Some((fate.lane(message.lane)?, fate)))
            .collect();
        // Updating nothing still locks a hold that exists, so its drainer cannot miss what we add.
        self.query(
            "INSERT INTO omnibox.holds (queue, lane, needs, due_at)
             SELECT $1, lane, needs, {now+ delay} FROM {rows lane=$2 needs=$3 delay=$4} WHERE true
             ON CONFLICT (queue, lane) DO UPDATE SET claim = NULL WHERE false",
        )
        .bind(queue.0)
        .column(heads.keys().copied())
        .column(heads.values().map(|fate| fate.needs()))
        .column(heads.values().map(|fate| fate.due_in()))
        .run()
        .await?;

        let (messages, standings) = (|| all.iter().map(|each| each.0), || all.iter().map(|each| each.1));
        self.query(
            "INSERT INTO omnibox.messages (queue, stored_at, lane, state, attempts, failures, error,
                topic, key, value, headers, source_partition, source_offset, sent_at)
             SELECT $1, {now}, given.* FROM {rows a=$2 b=$3 c=$4 d=$5 e=$6 f=$7 g=$8 h=$9 i=$10 j=$11 k=$12 l=$13}",
        )
        .bind(queue.0)
        .column(all.iter().map(|(message, standing)| standing.fate.lane(message.lane)))
        .column(standings().map(|standing| standing.fate.state()))
        .column(standings().map(|standing| standing.attempts))
        .column(standings().map(|standing| standing.failures))
        .column(standings().map(|standing| standing.error.as_deref()))
        .column(messages().map(|message| &*message.record.topic))
        .column(messages().map(|message| message.record.key.as_deref()))
        .column(messages().map(|message| message.record.value.as_deref()))
        .column(messages().map(|message| message.record.headers.packed()))
        .column(messages().map(|message| message.origin.partition))
        .column(messages().map(|message| message.origin.offset))
        .column(messages().map(|message| message.origin.timestamp))
        .run()
        .await
    }

    pub(crate) async fn held_lanes(&mut self, queue: QueueId) -> sqlx::Result<Vec<Lane>> {
        let query = self.query("SELECT lane FROM omnibox.holds WHERE queue = $1").bind(queue.0);
        query.all(|row| row.get(0).map(Lane)).await
    }

    /// This transaction's id, and those of these lanes that are held.
    pub(crate) async fn held_among(
        &mut self,
        queue: QueueId,
        lanes: impl Iterator<Item = Lane>,
    ) -> sqlx::Result<(Xid, HashSet<Lane>)> {
        let query = self.query(
            "SELECT {xid}, NULL UNION ALL
             SELECT 0, lane FROM omnibox.holds WHERE queue = $1 AND lane IN (SELECT lane FROM {rows lane=$2})",
        );
        let rows = query.bind(queue.0).column(lanes.map(|lane| lane.0));
        let rows: Vec<(i64, Option<Uuid>)> = rows.all(|row| Ok((row.get(0)?, row.get(1)?))).await?;
        let xid = Xid(rows.iter().map(|(xid, _)| *xid).max().unwrap_or_default());
        Ok((xid, rows.into_iter().filter_map(|(_, lane)| lane.map(Lane)).collect()))
    }

    /// For each route that some head needs, how long until one is due. Costs one index probe per route.
    pub(crate) async fn outlook(&mut self, queue: QueueId) -> sqlx::Result<Vec<(String, Duration)>> {
        self.query(
            "WITH RECURSIVE route (needs) AS (
                SELECT min(needs) FROM omnibox.holds WHERE queue = $1 AND due_at IS NOT NULL
                UNION ALL
                SELECT (SELECT min(needs) FROM omnibox.holds
                        WHERE queue = $1 AND due_at IS NOT NULL AND needs > route.needs)
                FROM route WHERE needs IS NOT NULL
             )
             SELECT needs, {now}, (SELECT min(due_at) FROM omnibox.holds
                                   WHERE queue = $1 AND due_at IS NOT NULL AND needs = route.needs)
             FROM route WHERE needs IS NOT NULL",
        )
        .bind(queue.0)
        .all(|row| {
            let wait = row.get::<DateTime<Utc>>(2)? - row.get::<DateTime<Utc>>(1)?;
            Ok((row.get(0)?, wait.to_std().unwrap_or_default()))
        })
        .await
    }

    /// Claims up to `limit` lanes that are due, and gives with each the claim that lapsed on it.
    pub(crate) async fn claim(
        &mut self,
        queue: QueueId,
        needs: &str,
        limit: usize,
        length: Duration,
    ) -> sqlx::Result<Vec<(Claim, Head, Option<Claim>)>> {
        let due: Vec<(Lane, Option<Uuid>)> = self
            .query(
                "SELECT lane, claim FROM omnibox.holds
                 WHERE queue = $1 AND needs = $2 AND due_at <= {now}
                 ORDER BY due_at LIMIT $3 {for update} {skip locked}",
            )
            .bind(queue.0)
            .bind(needs)
            .bind(limit as i64)
            .all(|row| Ok((Lane(row.get(0)?), row.get(1)?)))
            .await?;
        let token = Uuid::new_v4();
        self.query(
            "UPDATE omnibox.holds SET claim = $2, needs = '', due_at = {now+ $3}
             WHERE queue = $1 AND lane IN (SELECT lane FROM {rows lane=$4})",
        )
        .bind(queue.0)
        .bind(token)
        .bind(length.as_secs_f64())
        .column(due.iter().map(|(lane, _)| lane.0))
        .run()
        .await?;
        let mut claimed = Vec::new();
        for (lane, lapsed) in due {
            if let Some(head) = self.runnable_head(queue, lane).await? {
                claimed.push((Claim { lane, token }, head, lapsed.map(|token| Claim { lane, token })));
            }
        }
        Ok(claimed)
    }

    pub(crate) async fn renew(
        &mut self,
        queue: QueueId,
        claims: &[Claim],
        length: Duration,
    ) -> sqlx::Result<()> {
        self.query(
            "UPDATE omnibox.holds SET due_at = {now+ $2} WHERE queue = $1 AND lane IN (
                SELECT lane FROM omnibox.holds WHERE queue = $1
                AND (lane, claim) IN (SELECT lane, claim FROM {rows lane=$3 claim=$4}) {for update} {skip locked}
             )",
        )
        .bind(queue.0)
        .bind(length.as_secs_f64())
        .column(claims.iter().map(|claim| claim.lane.0))
        .column(claims.iter().map(|claim| claim.token))
        .run()
        .await
    }

    /// Gives a claim up, leaving its lane to this fate.
    pub(crate) async fn release(&mut self, queue: QueueId, claim: Claim, fate: &Fate) -> sqlx::Result<()> {
        self.query(
            "UPDATE omnibox.holds SET claim = NULL, needs = $4, due_at = {now+ $5}
             WHERE queue = $1 AND lane = $2 AND claim = $3",
        )
        .bind(queue.0)
        .bind(claim.lane.0)
        .bind(claim.token)
        .bind(fate.needs())
        .bind(fate.due_in())
        .run()
        .await
    }

    /// Whether the head is still there, and the claim still stands.
    pub(crate) async fn is_ours(&mut self, queue: QueueId, claim: Claim, head: &Head) -> sqlx::Result<bool> {
        let query = self.on_own_head(concat!("SELECT 1", own_head!()), queue, claim, head);
        Ok(query.count().await? > 0)
    }

    fn on_own_head(&mut self, sql: &str, queue: QueueId, claim: Claim, head: &Head) -> Query<'_> {
        self.query(sql).bind(head.id).bind(queue.0).bind(claim.lane.0).bind(claim.token)
    }

    /// Deletes the head, which locks it for as long as its handler runs. `None` if it is not ours to run.
    pub(crate) async fn take(
        &mut self,
        queue: QueueId,
        claim: Claim,
        head: &Head,
    ) -> sqlx::Result<Option<Xid>> {
        let query = self.on_own_head(concat!("DELETE", own_head!(), " RETURNING {xid}"), queue, claim, head);
        query.optional(|row| row.get(0).map(Xid)).await
    }

    /// Moves a lane on after its head has left it. Returns the next head, if the claim still stands.
    pub(crate) async fn advance(&mut self, queue: QueueId, claim: Claim) -> sqlx::Result<Option<Head>> {
        let Some(holder) = self.lock_hold(queue, claim.lane).await? else { return Ok(None) };
        let head = self.runnable_head(queue, claim.lane).await?;
        Ok(head.filter(|_| holder == Some(claim.token)))
    }

    /// Records why the head did not run to its end. Returns the next head, if this one no longer holds the lane.
    pub(crate) async fn keep(
        &mut self,
        queue: QueueId,
        claim: Claim,
        head: &Head,
        standing: &Standing,
    ) -> sqlx::Result<Option<Head>> {
        // Only under our claim: a worker that has lost it must not overwrite what its successor found.
        let keep = concat!(
            "UPDATE omnibox.messages SET lane = $5, state = $6, attempts = $7, failures = $8, error = $9, solo_runs = 0
             WHERE id IN (SELECT id",
            own_head!(),
            ") RETURNING 1"
        );
        let kept = self
            .on_own_head(keep, queue, claim, head)
            .bind(standing.fate.lane(claim.lane))
            .bind(standing.fate.state())
            .bind(standing.attempts)
            .bind(standing.failures)
            .bind(standing.error.as_deref())
            .count()
            .await?;
        if kept == 0 || !standing.fate.holds_key() {
            return self.advance(queue, claim).await;
        }
        self.release(queue, claim, &standing.fate).await.map(|()| None)
    }

    /// Writes, ahead of a call that must not be repeated, what is to stand if nothing is written after it.
    /// Returns whether the call may be made.
    pub(crate) async fn spend(
        &mut self,
        queue: QueueId,
        claim: Claim,
        head: &Head,
        standing: &Standing,
    ) -> sqlx::Result<bool> {
        let spend = concat!(
            "UPDATE omnibox.messages SET lane = $5, state = $6, attempts = $7, error = $8
             WHERE state = 'waiting' AND id IN (SELECT id",
            own_head!(),
            ") RETURNING 1"
        );
        let query = self.on_own_head(spend, queue, claim, head).bind(standing.fate.lane(claim.lane));
        let query = query.bind(standing.fate.state()).bind(standing.attempts).bind(standing.error.as_deref());
        Ok(query.count().await? > 0)
    }

    pub(crate) async fn set_solo_runs(&mut self, head: &Head, runs: i32) -> sqlx::Result<()> {
        self.query("UPDATE omnibox.messages SET solo_runs = $2 WHERE id = $1")
            .bind(head.id)
            .bind(runs)
            .run()
            .await
    }

    /// Returns the token of its claim, if there is a hold. What is read after this includes all that was added
    /// to the lane.
    pub(super) async fn lock_hold(
        &mut self,
        queue: QueueId,
        lane: Lane,
    ) -> sqlx::Result<Option<Option<Uuid>>> {
        let query = self.query("SELECT claim FROM omnibox.holds WHERE queue = $1 AND lane = $2 {for update}");
        query.bind(queue.0).bind(lane.0).optional(|row| row.get(0)).await
    }

    /// The head of a lane whose hold is locked. Drops the hold of an empty lane, and stops that of a dead one.
    pub(super) async fn runnable_head(&mut self, queue: QueueId, lane: Lane) -> sqlx::Result<Option<Head>> {
        // With `lane = $2` the planner may walk the primary key instead, through every other lane.
        let head = self
            .query(select_message!(
                "id, attempts, failures, solo_runs, state = 'dead',
                    CASE WHEN state = 'dying' THEN coalesce(error, '') END
                 FROM omnibox.messages
                 WHERE queue = $1 AND lane BETWEEN $2 AND $2 ORDER BY lane, id LIMIT 1"
            ))
            .bind(queue.0)
            .bind(lane.0)
            .optional(|row| {
                Ok(Head {
                    message: read_message(row)?,
                    id: row.get(7)?,
                    attempts: row.get(8)?,
                    failures: row.get(9)?,
                    solo_runs: row.get(10)?,
                    dead: row.get(11)?,
                    dying_of: row.get(12)?,
                })
            })
            .await?;
        let settle = match head {
            Some(Head { dead: false, .. }) => return Ok(head),
            Some(_) => "UPDATE omnibox.holds SET claim = NULL, due_at = NULL WHERE queue = $1 AND lane = $2",
            None => "DELETE FROM omnibox.holds WHERE queue = $1 AND lane = $2",
        };
        self.query(settle).bind(queue.0).bind(lane.0).run().await.map(|()| None)
    }
}
