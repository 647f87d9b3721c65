//! The keys of the events that a relay sends again.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use uuid::Uuid;

use super::deferred::Deferred;
use crate::{
    Result,
    message::{Lane, Successors},
    store::{Events, MARK_MARGIN, Positions, QueueId, Store, Tx, transact},
};

/// How many of a scope's events a leader may have read beyond what it has saved.
pub(crate) const MOST_UNSAVED: usize = 50_000;
/// One that has not begun after this many seconds was cut short.
const SEARCH_SECONDS: f64 = 86_400.0;

/// One that is running.
pub(crate) struct RunningReplay {
    pub id: Uuid,
    pub topics: Vec<String>,
    pub lasts_to: i64,
}

/// A key of a replay.
#[derive(Clone, Default)]
pub(crate) struct ReplayKey {
    /// The positions of its first event in the replay, and of its latest in the log.
    pub first: i64,
    pub latest: i64,
    pub ids: Successors,
}

impl Store {
    /// Those of these lanes that are in one of the replays.
    pub(crate) async fn replay_keys(
        &self,
        replays: &[Uuid],
        lanes: &HashSet<Lane>,
    ) -> Result<HashMap<Lane, ReplayKey>> {
        let mut found = Vec::new();
        transact!(self, Read, |tx| for replay in replays {
            let query = tx.query("SELECT * FROM omnibox.replay_keys WHERE replay = $1 AND lane {among $2}");
            let read = query.bind(*replay).column(lanes.iter().map(|lane| lane.0)).all(|row| {
                let ids = Successors::parse(row.get("ids")?);
                Ok((
                    Lane(row.get("lane")?),
                    ReplayKey { first: row.get("first")?, latest: row.get("latest")?, ids },
                ))
            });
            found.extend(read.await?);
        })?;
        found.sort_unstable_by_key(|(_, key)| key.latest);
        Ok(found.into_iter().collect())
    }

    /// Where a relay goes back to for a topic that has been replaced: `reach` before the last event that it has passed, since
    /// the old topic may have been out of reach for a while, and to whatever it has deferred.
    pub(crate) async fn first_to_resend(&self, relay: QueueId, topic: &str, reach: Duration) -> Result<i64> {
        transact!(self, OperatorRead, |tx| {
            let (now, (passed, _)) = (tx.now().await?, tx.saved_cursor(relay).await?);
            let last = tx
                .events(&Events::all(), &(0..=passed), 1)
                .await?
                .pop()
                .map_or(now, |event| event.published_at);
            let query =
                tx.query("SELECT position FROM omnibox.log WHERE created_at >= $1 ORDER BY position LIMIT 1");
            let recent = query.bind((last - reach).max(now - MARK_MARGIN)).values().await?;
            recent.into_iter().chain(tx.first_deferred(relay, Some(topic)).await?).min().unwrap_or(passed + 1)
        })
    }

    /// Adds keys to a replay that has not begun, or later events to its keys.
    pub(crate) async fn add_replay_keys(
        &self,
        relay: QueueId,
        replay: Uuid,
        keys: &[(Lane, &ReplayKey)],
    ) -> Result<()> {
        transact!(self, Operator, |tx| tx.add_replay_keys(relay, replay, keys).await?)
    }
}

impl Tx<'_> {
    pub(crate) async fn add_replay_keys(
        &mut self,
        relay: QueueId,
        replay: Uuid,
        keys: &[(Lane, &ReplayKey)],
    ) -> sqlx::Result<()> {
        let add = "INSERT INTO omnibox.replays (id, queue, topics, lasts_to, prunable_at) VALUES ($1, $2, '[]', 0, {now+ $3})
                   ON CONFLICT (id) DO UPDATE SET prunable_at = excluded.prunable_at";
        self.query(add).bind(replay).bind(relay.0).bind(SEARCH_SECONDS).run().await?;
        self.query(
            "INSERT INTO omnibox.replay_keys AS own (replay, lane, first, latest, ids)
             SELECT $1, given.* FROM {rows a=$3 b=$4 c=$5 d=$6} WHERE true
             ON CONFLICT (replay, lane) DO UPDATE SET ids = substr(excluded.ids || ' ' || own.ids, 1, $2),
                latest = CASE WHEN excluded.latest > own.latest THEN excluded.latest ELSE own.latest END",
        )
        .bind(replay)
        .bind(Successors::LONGEST as i32)
        .column(keys.iter().map(|(lane, _)| lane.0))
        .column(keys.iter().map(|(_, key)| key.first))
        .column(keys.iter().map(|(_, key)| key.latest))
        .column(keys.iter().map(|(_, key)| key.ids.to_string()))
        .run()
        .await
    }

    /// After its keys have been added.
    pub(crate) async fn begin_replay(
        &mut self,
        RunningReplay { id, topics, lasts_to }: &RunningReplay,
    ) -> sqlx::Result<()> {
        let query = self
            .query("UPDATE omnibox.replays SET topics = $2, lasts_to = $3, prunable_at = NULL WHERE id = $1");
        query.bind(*id).bind_json(topics).bind(*lasts_to).run().await
    }

    pub(crate) async fn end_replay(&mut self, replay: Uuid) -> sqlx::Result<()> {
        self.query("UPDATE omnibox.replays SET prunable_at = {now} WHERE id = $1").bind(replay).run().await
    }

    pub(crate) async fn running_replays(&mut self, relay: QueueId) -> sqlx::Result<Vec<RunningReplay>> {
        let query = self
            .query("SELECT * FROM omnibox.replays WHERE queue = $1 AND prunable_at IS NULL")
            .bind(relay.0);
        query
            .all(|row| {
                Ok(RunningReplay {
                    id: row.get("id")?,
                    topics: row.json("topics")?,
                    lasts_to: row.get("lasts_to")?,
                })
            })
            .await
    }

    /// Counts what is left of operators' replays and, if `really`, drops it. A key that may have had a copy sent keeps its
    /// latest event, where the destination `keeps_last`. Comes after [`Self::end_term`].
    pub(crate) async fn cancel_replays(
        &mut self,
        relay: QueueId,
        keeps_last: bool,
        really: bool,
    ) -> sqlx::Result<usize> {
        let mut cancelled = 0;
        for replay in self.running_replays(relay).await? {
            for topic in &replay.topics {
                let query = self.query(
                    "SELECT * FROM omnibox.deferred WHERE queue = $1 AND topic = $2 AND stage = -3 AND replay = $3 ORDER BY id",
                );
                let rows = query.bind(relay.0).bind(&**topic).bind(replay.id).all(Deferred::read).await?;
                let left = || rows.iter().flat_map(|row| row.positions.iter().skip(row.done).copied());
                let query = self.query("SELECT latest FROM omnibox.replay_keys WHERE replay = $1 AND first <= $2 AND latest >= $3");
                let may_be_sent = left().take(MOST_UNSAVED).max().filter(|_| keeps_last);
                let kept = HashSet::<i64>::from_iter(
                    query.bind(replay.id).bind(may_be_sent).bind(left().min()).values().await?,
                );
                cancelled += left().filter(|position| !kept.contains(position)).count();
                for Deferred { scope, id, positions, done } in rows.iter().filter(|_| really) {
                    let delete = self.query("DELETE FROM omnibox.deferred WHERE queue = $1 AND topic = $2 AND stage = -3 AND id = $3");
                    delete.bind(relay.0).bind(&**topic).bind(*id).run().await?;
                    let mut rest = Positions::default();
                    rest.extend(
                        positions.iter().skip(*done).copied().filter(|position| kept.contains(position)),
                    );
                    self.defer(relay, (scope, &mut { *id }), &rest, None).await?;
                }
            }
        }
        Ok(cancelled)
    }

    /// The highest position that another relay may have sent to a broker, if that is above what this one has passed.
    pub(crate) async fn sent_by_others(&mut self, relay: QueueId) -> sqlx::Result<Option<i64>> {
        self.query(
            "SELECT max(position) FROM (
                SELECT position FROM omnibox.relays JOIN omnibox.queues ON id = queue WHERE queue <> $1 AND name NOT LIKE 'local:%'
                UNION ALL
                SELECT max(position) FROM omnibox.log WHERE EXISTS (
                    SELECT 1 FROM omnibox.actions WHERE action = 'retire' AND subject LIKE 'relay %')
             ) AS sent WHERE position > (SELECT position FROM omnibox.relays WHERE queue = $1)",
        )
        .bind(relay.0)
        .value()
        .await
    }
}
