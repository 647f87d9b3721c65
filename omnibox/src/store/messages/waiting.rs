//! The life cycle of stored messages, for relays and groups alike.
//!
//! A lane with messages has one hold, which says when its head may run. Locks are taken on a message
//! before its hold, and on holds in the order of their lanes.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use uuid::Uuid;

use crate::{
    Result,
    message::{Headers, Lane, Message, Origin, Record, mark_of},
    store::{
        Claim, Head, QueueId, Store, StoredOutcome, StoredState, Tx,
        query::{Query, Row},
        transact,
    },
};

/// The columns that [`read_message`] reads, and then any others.
macro_rules! select_message {
    ($rest:literal) => {
        concat!("SELECT topic, key, value, headers, source_partition, source_offset, sent_at, quiet, ", $rest)
    };
}
pub(super) use select_message;

/// A restore can bring back the message that ran before it, and the claim too.
macro_rules! own_head {
    () => {
        own_head!("id = $1")
    };
    ($which:literal) => {
        concat!(" FROM omnibox.messages WHERE ", $which, "
          AND EXISTS (SELECT 1 FROM omnibox.holds WHERE queue = $2 AND lane = $3 AND claim = $4)
          AND {current $2 $5} AND NOT EXISTS (SELECT 1 FROM omnibox.messages AS earlier WHERE earlier.id = $6 AND earlier.lane = $3)")
    };
}

/// Binds what `own_head!` needs after the id.
fn own<'c>(query: Query<'c>, queue: QueueId, claim: Claim, first: &Head) -> Query<'c> {
    query.bind(queue.0).bind(claim.lane.0).bind(claim.token).bind(queue.1).bind(first.follows)
}

pub(super) fn read_message(row: &Row) -> sqlx::Result<Arc<Message>> {
    let record = Record {
        topic: row.get::<&str>("topic")?.into(),
        key: row.get("key")?,
        value: row.get("value")?,
        headers: Headers::from_packed(row.get("headers")?),
        layout: None,
    };
    let origin = Origin {
        partition: row.get("source_partition")?,
        offset: row.get("source_offset")?,
        timestamp: row.get("sent_at")?,
    };
    let mut message = Message::read(record, origin);
    Arc::make_mut(&mut message).quiet = row.get("quiet")?;
    Ok(message)
}

impl Tx<'_> {
    /// Stores messages, in order, at the tails of their lanes.
    pub(crate) async fn enqueue(
        &mut self,
        queue: QueueId,
        all: &[(&Message, &StoredOutcome)],
    ) -> sqlx::Result<()> {
        if all.is_empty() {
            return Ok(());
        }
        let store = self.store;
        let all =
            Vec::from_iter(all.iter().map(|(message, outcome)| (*message, store.spell_outcome(outcome))));
        let heads: BTreeMap<Uuid, &StoredState> = all
            .iter()
            .rev()
            .filter(|(_, outcome)| outcome.state.holds_key())
            .map(|(message, outcome)| (message.lane.0, &outcome.state))
            .collect();
        // Updating nothing still locks a hold that exists, so its drainer cannot miss what we add.
        self.query(
            "INSERT INTO omnibox.holds (queue, lane, needs, due_at)
             SELECT $1, lane, needs, {now+ delay} FROM {rows lane=$2 needs=$3 delay=$4} WHERE true
             ON CONFLICT (queue, lane) DO UPDATE SET claim = NULL WHERE false",
        )
        .bind(queue.0)
        .column(heads.keys().copied())
        .column(heads.values().map(|state| state.needs()))
        .column(heads.values().map(|state| state.due_in()))
        .run()
        .await?;

        let (messages, outcomes) = (|| all.iter().map(|each| each.0), || all.iter().map(|each| &each.1));
        let unmarked_id = |message: &Message| {
            (mark_of(message.id.as_bytes()) != message.mark).then(|| store.storable(&message.id))
        };
        self.query(
            "INSERT INTO omnibox.messages (queue, stored_at, lane, state, attempts, failures, error,
                topic, key, value, headers, source_partition, source_offset, sent_at, mark, event_type, quiet, event_id, salted)
             SELECT $1, {now}, given.* FROM {rows a=$2 b=$3 c=$4 d=$5 e=$6 f=$7 g=$8 h=$9 i=$10 j=$11 k=$12 l=$13 \
                m=$14 n=$15 o=$16 p=$17 q=$18}",
        )
        .bind(queue.0)
        .column(all.iter().map(|(message, outcome)| outcome.state.lane(message.lane)))
        .column(outcomes().map(|outcome| outcome.state.column()))
        .column(outcomes().map(|outcome| outcome.attempts))
        .column(outcomes().map(|outcome| outcome.failures))
        .column(outcomes().map(|outcome| outcome.error.as_deref()))
        .column(messages().map(|message| &*message.record.topic))
        .column(messages().map(|message| message.record.key.as_deref()))
        .column(messages().map(|message| message.record.value.as_deref()))
        .column(messages().map(|message| message.record.headers.packed()))
        .column(messages().map(|message| message.origin.partition))
        .column(messages().map(|message| message.origin.offset))
        .column(messages().map(|message| message.origin.timestamp))
        .column(messages().map(|message| message.mark))
        .column(messages().map(|message| store.storable(&message.event_type)))
        .column(messages().map(|message| message.quiet))
        .column(messages().map(unmarked_id))
.column(messages().map(|message| message.salted))
        .run()
        .await
    }

    /// The first held lanes above this one, in order.
    pub(crate) async fn held_after(
        &mut self,
        queue: QueueId,
        lane: Lane,
        limit: usize,
    ) -> sqlx::Result<Vec<Lane>> {
        let query = self
            .query("SELECT lane FROM omnibox.holds WHERE queue = $1 AND lane > $2 ORDER BY lane LIMIT $3");
        query.bind(queue.0).bind(lane.0).bind(limit as i64).all(|row| row.get("lane").map(Lane)).await
    }

    /// Those of these lanes that are held.
    pub(crate) async fn held_among(
        &mut self,
        queue: QueueId,
        lanes: impl Iterator<Item = Lane>,
    ) -> sqlx::Result<HashSet<Lane>> {
        let query = self.query(if self.store.is_postgres() {
            "SELECT unnest(omnibox.held_among($1, $2)) AS lane"
        } else {
            "SELECT lane FROM omnibox.holds WHERE queue = $1 AND lane = $2"
        });
        let held = query.bind(queue.0).column(lanes.map(|lane| lane.0)).all(|row| row.get("lane").map(Lane));
        Ok(held.await?.into_iter().collect())
    }

    /// Whether a key's first messages are still there, and the claim still stands.
    pub(crate) async fn are_ours(
        &mut self,
        queue: QueueId,
        claim: Claim,
        heads: &[&Head],
    ) -> sqlx::Result<bool> {
        Ok(self
            .on_own_heads(concat!("SELECT 1", own_head!("id {among $1}")), queue, claim, heads)
            .count()
            .await?
            == heads.len())
    }

    fn on_own_head(&mut self, sql: &str, queue: QueueId, claim: Claim, head: &Head) -> Query<'_> {
        own(self.query(sql).bind(head.id), queue, claim, head)
    }

    fn on_own_heads(&mut self, sql: &str, queue: QueueId, claim: Claim, heads: &[&Head]) -> Query<'_> {
        own(self.query(sql).column(heads.iter().map(|head| head.id)), queue, claim, heads[0])
    }

    /// Deletes them, which locks them for as long as their handler runs. Returns whether all are ours to run. The handler's
    /// SQL makes the ids of events from `seed`, which only one message has.
    pub(crate) async fn take(
        &mut self,
        queue: QueueId,
        claim: Claim,
        heads: &[&Head],
        seed: Option<Uuid>,
    ) -> sqlx::Result<bool> {
        let query = match seed {
            Some(seed) => self
                .on_own_head(concat!("DELETE", own_head!(), " RETURNING {cause $7}"), queue, claim, heads[0])
                .bind(seed),
            None => self.on_own_heads(
                concat!("DELETE", own_head!("id {among $1}"), " RETURNING 1"),
                queue,
                claim,
                heads,
            ),
        };
        Ok(query.count().await? == heads.len())
    }

    /// Gives the head another mark. If that is taken, by a copy, the later of the two goes.
    async fn remark(&mut self, queue: QueueId, claim: Claim, head: &Head, mark: Uuid) -> sqlx::Result<()> {
        let change = concat!(
            "UPDATE omnibox.messages SET mark = $7, event_id = NULL WHERE mark <> $7 AND id IN (SELECT id",
            own_head!(),
            ") RETURNING 1"
        );
        if self.on_own_head(change, queue, claim, head).bind(mark).count().await? == 0 {
            return Ok(());
        }
        for statement in [
            "INSERT INTO omnibox.marks (stream, id, marked_at, sent_at)
             SELECT stream.id, $3, {millis}, coalesce(sent_at, {millis}) FROM omnibox.messages AS stored
             JOIN omnibox.streams AS stream ON stream.queue = $1 AND stream.topic = stored.topic
             WHERE stored.id = $2 ON CONFLICT (stream, id) DO NOTHING RETURNING 1",
            "DELETE FROM omnibox.messages WHERE queue = $1 AND lane BETWEEN $4 AND $4 AND id + 0 > $2 AND mark = $3 RETURNING 1",
            "DELETE FROM omnibox.messages WHERE id = $2",
        ] {
            if self.query(statement).bind(queue.0).bind(head.id).bind(mark).bind(claim.lane.0).count().await?
                > 0
            {
                break;
            }
        }
        Ok(())
    }

    /// Records why a message did not run to its end, which it was to do in one call with `first`. Returns whether it still
    /// holds its lane.
    pub(super) async fn keep(
        &mut self,
        queue: QueueId,
        claim: Claim,
        [first, head]: [&Head; 2],
        outcome: &StoredOutcome,
    ) -> sqlx::Result<bool> {
        // Only under our claim: a worker that has lost it must not overwrite what its successor found. Nor the new
        // budget that an operator has given it meanwhile.
        let keep = concat!(
            "UPDATE omnibox.messages SET lane = $7, state = $8, attempts = $9, failures = $10, error = $11,
                history = coalesce($12, history), solo_runs = 0
             WHERE failures = $13 AND retries = $14 AND id IN (SELECT id",
            own_head!(),
            ") RETURNING 1"
        );
        let outcome = &self.store.spell_outcome(outcome);
        let kept = own(self.query(keep).bind(head.id), queue, claim, first)
            .bind(outcome.state.lane(claim.lane))
            .bind(outcome.state.column())
            .bind(outcome.attempts)
            .bind(outcome.failures)
            .bind(outcome.error.as_deref())
            .bind(head.history.after(head.failures, outcome))
            .bind(head.failures)
            .bind(head.retries)
            .count()
            .await?;
        Ok(kept > 0 && outcome.state.holds_key())
    }

    pub(super) async fn set_solo_runs(&mut self, head: &Head, runs: i32) -> sqlx::Result<()> {
        self.query("UPDATE omnibox.messages SET solo_runs = $2 WHERE id = $1")
            .bind(head.id)
            .bind(runs)
            .run()
            .await
    }
}

impl Store {
    /// As [`Tx::remark`].
    pub(crate) async fn remark(&self, queue: QueueId, claim: Claim, head: &Head, mark: Uuid) -> Result<()> {
        transact!(self, Worker, |tx| tx.remark(queue, claim, head, mark).await?)
    }

    pub(crate) async fn count_solo_run(&self, head: &Head) -> Result<()> {
        transact!(self, Worker, |tx| tx.set_solo_runs(head, head.solo_runs + 1).await?)
    }

    /// Writes, ahead of a call that must not be repeated, what is to stand if nothing is written after it.
    /// Returns whether the call may be made.
    pub(crate) async fn spend(
        &self,
        queue: QueueId,
        claim: Claim,
        head: &Head,
        outcome: &StoredOutcome,
    ) -> Result<bool> {
        let spend = concat!(
            "UPDATE omnibox.messages SET lane = $7, state = $8, attempts = $9, error = $10
             WHERE state = 'waiting' AND retries = $11 AND id IN (SELECT id",
            own_head!(),
            ") RETURNING 1"
        );
        transact!(self, Worker, |tx| {
            let query = tx.on_own_head(spend, queue, claim, head).bind(outcome.state.lane(claim.lane));
            let query =
                query.bind(outcome.state.column()).bind(outcome.attempts).bind(outcome.error.as_deref());
            query.bind(head.retries).count().await? > 0
        })
    }
}
