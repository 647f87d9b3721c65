//! Which held lanes are due, and who may run them.

use std::{collections::HashSet, time::Duration};

use chrono::{DateTime, Utc};
use uuid::Uuid;

use crate::{
    message::Lane,
    store::{Fate, Heads, QueueId, Store, Tx},
};

/// One worker's right to run a lane. It lapses unless it is renewed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Claim {
    pub lane: Lane,
    pub(super) token: Uuid,
}

impl Store {
    /// Whether the queue holds a lane that will fall due.
    pub(crate) async fn has_outlook(&self, QueueId(queue, _): QueueId) -> sqlx::Result<bool> {
        let any = format!(
            "SELECT 1 FROM omnibox.holds WHERE queue = {queue} AND due_at IS NOT NULL ORDER BY needs, due_at LIMIT 1"
        );
        Ok(!self.glance(&any, |_| Ok(())).await?.is_empty())
    }
}

impl Tx<'_> {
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
    ) -> sqlx::Result<Vec<(Claim, Heads, Option<Claim>)>> {
        let due: Vec<(Lane, Option<Uuid>)> = self
            .query(
                "SELECT lane, claim FROM omnibox.holds
                 WHERE queue = $1 AND needs = $2 AND due_at <= {now} AND {whole}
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
             WHERE queue = $1 AND lane {among $4}",
        )
        .bind(queue.0)
        .bind(token)
        .bind(length.as_secs_f64())
        .column(due.iter().map(|(lane, _)| lane.0))
        .run()
        .await?;
        let mut runs = self.runs(queue, &Vec::from_iter(due.iter().map(|(lane, _)| *lane)), 1).await?;
        let claimed = due.into_iter().filter_map(|(lane, lapsed)| {
            Some((Claim { lane, token }, runs.remove(&lane)?, lapsed.map(|token| Claim { lane, token })))
        });
        Ok(claimed.collect())
    }

    pub(crate) async fn renew(
        &mut self,
        queue: QueueId,
        claims: &[Claim],
        length: Duration,
    ) -> sqlx::Result<()> {
        // Two statements: as one, a plan from when the table was empty runs the subquery again for each hold.
        let lock = "SELECT lane, claim FROM omnibox.holds WHERE queue = $1 AND lane {among $2} {for update} {skip locked}";
        let query = self.query(lock).bind(queue.0).column(claims.iter().map(|claim| claim.lane.0));
        let locked = query.all(|row| Ok((Lane(row.get(0)?), row.get::<Option<Uuid>>(1)?))).await?;
        let standing = locked.into_iter().filter_map(|(lane, token)| Some(Claim { lane, token: token? }));
        let ours = HashSet::<_>::from_iter(claims);
        self.query("UPDATE omnibox.holds SET due_at = {now+ $2} WHERE queue = $1 AND lane {among $3}")
            .bind(queue.0)
            .bind(length.as_secs_f64())
            .column(standing.filter(|claim| ours.contains(claim)).map(|claim| claim.lane.0))
            .run()
            .await
    }

    /// Gives a claim up, leaving its lane to this fate.
    pub(crate) async fn release(&mut self, queue: QueueId, claim: Claim, fate: &Fate) -> sqlx::Result<()> {
        let fate = self.store.spell_fate(fate);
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
}
