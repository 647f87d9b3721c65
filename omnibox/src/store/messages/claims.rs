//! Which held lanes are due, and who may run them.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use chrono::{DateTime, Utc};
use uuid::Uuid;

use crate::{
    Result,
    message::Lane,
    store::{Head, HeadName, Heads, Prefetch, QueueId, Store, StoredOutcome, StoredState, Tx, transact},
};

/// One worker's right to run a lane. It lapses unless it is renewed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Claim {
    pub lane: Lane,
    pub(super) token: Uuid,
}

/// What becomes of a key's first messages outside their handler's transaction.
pub(crate) enum Settlement<'a> {
    Delete,
    /// They are not as they were read.
    Leave,
    /// One for each.
    Keep(&'a [StoredOutcome]),
}

/// What is known of a lane after that.
#[derive(Clone, Copy)]
pub(crate) enum Onward {
    /// They have left it.
    Next,
    /// It must be read again.
    Reread,
    /// Its claim has been given up.
    Released,
}

/// Those that take `sent` first delete these messages, which have run.
impl Store {
    /// As [`Tx::due_times`]. Unless `any_held` is known, a cheaper look comes first.
    pub(crate) async fn due_times(&self, queue: QueueId, any_held: bool) -> Result<Vec<(String, Duration)>> {
        let any = format!(
            "SELECT 1 FROM omnibox.holds WHERE queue = {} AND due_at IS NOT NULL ORDER BY needs, due_at LIMIT 1",
            queue.0
        );
        if !any_held && self.glance(&any, |_| Ok(())).await?.is_empty() {
            return Ok(Vec::new());
        }
        transact!(self, Read, |tx| tx.due_times(queue).await?)
    }

    /// As [`Tx::claim`].
    pub(crate) async fn claim(
        &self,
        queue: QueueId,
        needs: &str,
        limit: usize,
        length: Duration,
    ) -> Result<Vec<Claimed>> {
        transact!(self, Write, |tx| tx.claim(queue, needs, limit, length).await?)
    }

    pub(crate) async fn renew(&self, queue: QueueId, claims: &[Claim], length: Duration) -> Result<()> {
        if claims.is_empty() {
            Ok(())
        } else {
            transact!(self, Write, |tx| tx.renew(queue, claims, length).await?)
        }
    }

    /// As [`Tx::advance`].
    pub(crate) async fn advance(
        &self,
        queue: QueueId,
        claims: &[Claim],
        sent: &[HeadName],
        prefetch: Prefetch,
    ) -> Result<HashMap<Claim, Heads>> {
        transact!(self, Write, |tx| {
            tx.remove(queue, sent).await?;
            tx.advance(queue, claims, prefetch).await?
        })
    }

    /// Gives claims up, and leaves their lanes due, each needing this.
    pub(crate) async fn release(
        &self,
        queue: QueueId,
        needs: &HashMap<Claim, String>,
        sent: &[HeadName],
    ) -> Result<()> {
        if needs.is_empty() {
            return Ok(());
        }
        transact!(self, Write, |tx| {
            tx.remove(queue, sent).await?;
            for claim in
                tx.advance(queue, &Vec::from_iter(needs.keys().copied()), Prefetch::ONE).await?.into_keys()
            {
                tx.release(queue, claim, &StoredState::needing(&needs[&claim])).await?;
            }
        })
    }

    pub(crate) async fn settle(
        &self,
        queue: QueueId,
        claim: Claim,
        sent: &[HeadName],
        heads: &[&Head],
        settlement: Settlement<'_>,
    ) -> Result<Onward> {
        transact!(self, Worker, |tx| {
            tx.remove(queue, sent).await?;
            let mut onward = Onward::Reread;
            match settlement {
                Settlement::Delete => {
                    tx.remove(queue, &Vec::from_iter(heads.iter().map(|head| head.name()))).await?;
                    onward = Onward::Next;
                }
                Settlement::Leave => tx.set_solo_runs(heads[0], 0).await?,
                Settlement::Keep(outcomes) => {
                    let mut holds = false;
                    for (head, outcome) in heads.iter().zip(outcomes).rev() {
                        holds = tx.keep(queue, claim, [heads[0], head], outcome).await?;
                    }
                    if holds {
                        tx.release(queue, claim, &outcomes[0].state).await?;
                        onward = Onward::Released;
                    }
                }
            }
            if !sent.is_empty() || matches!(onward, Onward::Next) {
                tx.revive(queue, claim).await?;
            }
            onward
        })
    }
}

/// A claim, its lane's head, and the claim that had lapsed on it.
type Claimed = (Claim, Heads, Option<Claim>);

impl Tx<'_> {
    /// For each route that some head needs, how long until one is due. Costs one index probe per route.
    pub(crate) async fn due_times(&mut self, queue: QueueId) -> sqlx::Result<Vec<(String, Duration)>> {
        self.query(
            "WITH RECURSIVE route (needs) AS (
                SELECT min(needs) FROM omnibox.holds WHERE queue = $1 AND due_at IS NOT NULL
                UNION ALL
                SELECT (SELECT min(needs) FROM omnibox.holds
                        WHERE queue = $1 AND due_at IS NOT NULL AND needs > route.needs)
                FROM route WHERE needs IS NOT NULL
             )
             SELECT needs, {now} AS now, (SELECT min(due_at) FROM omnibox.holds
                                   WHERE queue = $1 AND due_at IS NOT NULL AND needs = route.needs) AS due_at
             FROM route WHERE needs IS NOT NULL",
        )
        .bind(queue.0)
        .all(|row| {
            let wait = row.get::<DateTime<Utc>>("due_at")? - row.get::<DateTime<Utc>>("now")?;
            Ok((row.get("needs")?, wait.to_std().unwrap_or_default()))
        })
        .await
    }

    /// Claims up to `limit` lanes that are due.
    async fn claim(
        &mut self,
        queue: QueueId,
        needs: &str,
        limit: usize,
        length: Duration,
    ) -> sqlx::Result<Vec<Claimed>> {
        let due: Vec<(Lane, Option<Uuid>)> = self
            .query(
                "SELECT lane, claim FROM omnibox.holds
                 WHERE queue = $1 AND needs = $2 AND due_at <= {now} AND {whole}
                 ORDER BY due_at LIMIT $3 {for update} {skip locked}",
            )
            .bind(queue.0)
            .bind(needs)
            .bind(limit as i64)
            .all(|row| Ok((Lane(row.get("lane")?), row.get("claim")?)))
            .await?;
        let token = Uuid::new_v4();
        self.query(
            "UPDATE omnibox.holds SET claim = $2, needs = '', due_at = {now+ $3}
             WHERE queue = $1 AND lane {among $4}",
        )
        .bind(queue.0)
        .bind(token)
        .bind(length.as_secs_f64())
        .column(due.iter().map(|(lane, _)| lane.0))
        .run()
        .await?;
        let mut heads =
            self.heads(queue, &Vec::from_iter(due.iter().map(|(lane, _)| *lane)), Prefetch::ONE).await?;
        let claimed = due.into_iter().filter_map(|(lane, lapsed)| {
            Some((Claim { lane, token }, heads.remove(&lane)?, lapsed.map(|token| Claim { lane, token })))
        });
        Ok(claimed.collect())
    }

    async fn renew(&mut self, queue: QueueId, claims: &[Claim], length: Duration) -> sqlx::Result<()> {
        // Two statements: as one, a plan from when the table was empty runs the subquery again for each hold.
        let lock = "SELECT lane, claim FROM omnibox.holds WHERE queue = $1 AND lane {among $2} {for update} {skip locked}";
        let query = self.query(lock).bind(queue.0).column(claims.iter().map(|claim| claim.lane.0));
        let locked = query.all(|row| Ok((Lane(row.get("lane")?), row.get::<Option<Uuid>>("claim")?))).await?;
        let standing = locked.into_iter().filter_map(|(lane, token)| Some(Claim { lane, token: token? }));
        let ours = HashSet::<_>::from_iter(claims);
        self.query("UPDATE omnibox.holds SET due_at = {now+ $2} WHERE queue = $1 AND lane {among $3}")
            .bind(queue.0)
            .bind(length.as_secs_f64())
            .column(standing.filter(|claim| ours.contains(claim)).map(|claim| claim.lane.0))
            .run()
            .await
    }

    /// Gives a claim up, leaving its lane to this state.
    async fn release(&mut self, queue: QueueId, claim: Claim, state: &StoredState) -> sqlx::Result<()> {
        let state = self.store.spell_state(state);
        self.query(
            "UPDATE omnibox.holds SET claim = NULL, needs = $4, due_at = {now+ $5}
             WHERE queue = $1 AND lane = $2 AND claim = $3",
        )
        .bind(queue.0)
        .bind(claim.lane.0)
        .bind(claim.token)
        .bind(state.needs())
        .bind(state.due_in())
        .run()
        .await
    }
}
