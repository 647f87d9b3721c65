//! A relay's lease, and how far it has come.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use uuid::Uuid;

use crate::{
    Result,
    message::{Lane, Layout},
    store::{QueueId, RunningReplay, Scope, Store, Tx, transact},
};

/// The right to lead a relay, until another takes it.
#[derive(Clone, Copy)]
pub(crate) struct Lease {
    pub queue: QueueId,
    pub holder: Uuid,
    pub length: Duration,
    /// Whether its holder's filter may take some events of a key and not others.
    splits_keys: bool,
    epoch: Uuid,
    /// The position that was saved last. No stored gap is above it.
    pub saved: i64,
}

impl Lease {
    /// Not held yet.
    pub(crate) fn new(queue: QueueId, holder: Uuid, length: Duration, splits_keys: bool) -> Self {
        Self { queue, holder, length, splits_keys, epoch: Uuid::nil(), saved: 0 }
    }
}

/// A change to a relay's cursor.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    /// The highest position passed, and the event there.
    pub passed: Option<(i64, Uuid)>,
    /// Gaps by their lowest position: the highest, or `None` for one that is gone.
    pub gaps: BTreeMap<i64, Option<i64>>,
}

impl Progress {
    pub(crate) fn then(&mut self, later: Self) {
        self.passed = later.passed.or(self.passed);
        self.gaps.extend(later.gaps);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.passed.is_none() && self.gaps.is_empty()
    }
}

/// What a leader starts from.
pub(crate) struct Term {
    pub cursor: Progress,
    pub layouts: HashMap<String, Layout>,
    pub first_held: Vec<Lane>,
    /// Those with deferred events, and the id of the next row of them.
    pub scopes: Vec<Scope>,
    pub next_row: i64,
    pub replays: Vec<RunningReplay>,
    /// Topics whose earlier events its group has yet to be given.
    pub gained: Vec<String>,
}

impl Store {
    /// `None` if another has the lease. The relay may feed a `group`.
    pub(crate) async fn begin_term(
        &self,
        lease: &mut Lease,
        has_partitions: bool,
        group: Option<QueueId>,
        most_held: usize,
    ) -> Result<Option<Term>> {
        let relay = lease.queue;
        transact!(self, Write, |tx| 'term: {
            let Some(cursor) = tx.acquire(lease).await? else { break 'term None };
            tx.ensure_whole(false).await?;
            Some(Term {
                cursor,
                layouts: tx.layouts(relay).await?,
                first_held: tx.held_after(relay, Lane(Uuid::nil()), most_held).await?,
                scopes: tx.deferred_scopes(relay, has_partitions).await?,
                next_row: tx.next_deferred_row(relay).await?,
                replays: tx.running_replays(relay).await?,
                gained: tx.gained_topics(group.unwrap_or(relay)).await?,
            })
        })
    }
}

impl Tx<'_> {
    /// Takes the lease unless another holds it, and returns the whole cursor.
    pub(crate) async fn acquire(&mut self, lease: &mut Lease) -> sqlx::Result<Option<Progress>> {
        lease.epoch = Uuid::new_v4();
        let passed = self
            .query(
                "UPDATE omnibox.relays SET holder = $2, format_2_holder = $2, epoch = $3, lease_until = {now+ $4}, splits_keys = $6
                 WHERE queue = $1 AND (holder IS NULL OR holder = $2 OR lease_until < {now}) AND {current $1 $5}
                 RETURNING position, event_id",
            )
            .bind(lease.queue.0)
            .bind(lease.holder)
            .bind(lease.epoch)
            .bind(lease.length.as_secs_f64())
            .bind(lease.queue.1).bind(lease.splits_keys)
            .optional(|row| Ok(Some(row.get("position")?).zip(row.get("event_id")?)))
            .await?;
        let Some(passed) = passed else { return Ok(None) };
        lease.saved = passed.map_or(0, |(position, _)| position);
        let gaps = self.gaps(lease.queue).await?.into_iter().map(|(low, high)| (low, Some(high)));
        Ok(Some(Progress { passed, gaps: gaps.collect() }))
    }

    /// Saves progress and renews the lease. `false` if the lease, the last save or the passed event is gone.
    pub(crate) async fn save(&mut self, lease: &mut Lease, progress: &Progress) -> sqlx::Result<bool> {
        let last_epoch = std::mem::replace(&mut lease.epoch, Uuid::new_v4());
        let saved = self
            .query(
                "UPDATE omnibox.relays SET epoch = $3, lease_until = {now+ $4},
                    position = coalesce($5, position), event_id = coalesce($6, event_id)
                 WHERE queue = $1 AND epoch = $2 AND {current $1 $7}
                    AND ($5 IS NULL OR $6 = (SELECT log.event_id FROM omnibox.log AS log WHERE log.position = $5))
                 RETURNING 1",
            )
            .bind(lease.queue.0)
            .bind(last_epoch)
            .bind(lease.epoch)
            .bind(lease.length.as_secs_f64())
            .bind(progress.passed.map(|(position, _)| position))
            .bind(progress.passed.map(|(_, id)| id))
            .bind(lease.queue.1)
            .count()
            .await?;
        if saved > 0 {
            self.save_gaps(lease.queue, &progress.gaps, lease.saved).await?;
            lease.saved = progress.passed.map_or(lease.saved, |(position, _)| position);
        }
        Ok(saved > 0)
    }

    async fn save_gaps(
        &mut self,
        relay: QueueId,
        gaps: &BTreeMap<i64, Option<i64>>,
        stored_up_to: i64,
    ) -> sqlx::Result<()> {
        if gaps.is_empty() {
            return Ok(());
        }
        self.query("DELETE FROM omnibox.gaps WHERE queue = $1 AND low IN (SELECT gone FROM {rows gone=$2})")
            .bind(relay.0)
            .column(gaps.range(..=stored_up_to).map(|(low, _)| *low))
            .run()
            .await?;
        let open = || gaps.iter().filter_map(|(&low, &high)| Some((low, high?)));
        self.query(
            "INSERT INTO omnibox.gaps (queue, low, high) SELECT $1, low, high FROM {rows low=$2 high=$3}",
        )
        .bind(relay.0)
        .column(open().map(|(low, _)| low))
        .column(open().map(|(_, high)| high))
        .run()
        .await
    }

    /// The position that a relay has saved, and the gaps below it.
    pub(crate) async fn saved_cursor(&mut self, relay: QueueId) -> sqlx::Result<(i64, Vec<(i64, i64)>)> {
        let position = self.query("SELECT position FROM omnibox.relays WHERE queue = $1").bind(relay.0);
        Ok((position.optional_value().await?.unwrap_or(0), self.gaps(relay).await?))
    }

    pub(crate) async fn splits_keys(&mut self, relay: QueueId) -> sqlx::Result<bool> {
        Ok(self
            .query("SELECT 1 FROM omnibox.relays WHERE queue = $1 AND splits_keys")
            .bind(relay.0)
            .count()
            .await?
            > 0)
    }

    async fn gaps(&mut self, relay: QueueId) -> sqlx::Result<Vec<(i64, i64)>> {
        let gaps =
            self.query("SELECT low, high FROM omnibox.gaps WHERE queue = $1 ORDER BY low").bind(relay.0);
        gaps.all(|row| Ok((row.get("low")?, row.get("high")?))).await
    }

    /// Whether no other has taken the lease since its holder did.
    pub(crate) async fn was_last_holder(&mut self, lease: &Lease) -> sqlx::Result<bool> {
        let query = self.query("SELECT 1 FROM omnibox.relays WHERE queue = $1 AND holder = $2");
        Ok(query.bind(lease.queue.0).bind(lease.holder).count().await? > 0)
    }

    /// Has the relay's leader start over from what is saved, which stays as it is during this transaction.
    pub(crate) async fn end_term(&mut self, relay: QueueId) -> sqlx::Result<()> {
        self.query("UPDATE omnibox.relays SET epoch = NULL WHERE queue = $1").bind(relay.0).run().await
    }

    /// Whether a binary of format 1 leads it, which knows nothing of deferred events.
    pub(crate) async fn has_older_leader(&mut self, relay: QueueId) -> sqlx::Result<bool> {
        let query = self.query(
            "SELECT 1 FROM omnibox.relays WHERE queue = $1 AND lease_until > {now} AND holder IS NOT NULL
             AND (format_2_holder IS NULL OR holder <> format_2_holder)",
        );
        Ok(query.bind(relay.0).count().await? > 0)
    }

    /// Lets a standby take over at once.
    pub(crate) async fn resign(&mut self, lease: &Lease) -> sqlx::Result<()> {
        self.query("UPDATE omnibox.relays SET holder = NULL, epoch = NULL WHERE queue = $1 AND holder = $2")
            .bind(lease.queue.0)
            .bind(lease.holder)
            .run()
            .await
    }
}
