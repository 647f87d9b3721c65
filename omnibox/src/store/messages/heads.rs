//! Reads the messages that are next in their lanes, for many lanes at a time.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

use uuid::Uuid;

use super::{
    history::History,
    waiting::{read_message, select_message},
};
use crate::{
    message::{HOOK_FAULT, Lane, Message},
    store::{Claim, QueueId, Tx, query::Row},
};

/// A lane's messages are read ahead until there is this much of them.
pub(crate) const RUN_BYTES: usize = 64 << 10;

/// A message that is first in its lane, or will be once those read with it have left.
pub(crate) struct Head {
    pub id: i64,
    /// As it was stored, however the message is read now.
    pub mark: Uuid,
    pub message: Arc<Message>,
    pub attempts: i32,
    pub failures: i32,
    pub solo_runs: i32,
    /// Why it is dying, if it is.
    pub dying_of: Option<String>,
    pub(super) history: History,
    pub(super) retries: i32,
    /// The message that must have left the lane before this one runs.
    pub(super) follows: Option<i64>,
}

/// A stored message's number and mark. After a restore, the number alone may be another's.
pub(crate) type HeadName = (i64, Uuid);

impl Head {
    pub(crate) fn name(&self) -> HeadName {
        (self.id, self.mark)
    }

    /// Whether a hook failed on it when it came, so that it may have been marked without its id.
    pub(crate) fn was_unread(&self) -> bool {
        self.history.0.first().is_some_and(|first| first.error.starts_with(HOOK_FAULT))
    }

    fn read(row: &Row, follows: Option<i64>) -> sqlx::Result<Self> {
        let mut message = read_message(row)?;
        Arc::make_mut(&mut message).salted = row.get(22)?;
        if row.get::<Option<&str>>(20)?.is_some() {
            Arc::make_mut(&mut message).record.layout = Some(Arc::new(row.json(20)?));
        }
        Ok(Self {
            message,
            mark: row.get(18)?,
            retries: row.get(19)?,
            // A relay deletes what it has sent only at the end of a run.
            follows: follows.filter(|_| !row.get(21).unwrap_or(true)),
            id: row.get(8)?,
            attempts: row.get(9)?,
            failures: row.get(10)?,
            solo_runs: row.get(11)?,
            dying_of: row.get(12)?,
            history: History::read(row, 13, row.get(9)?)?,
        })
    }
}

/// The first messages of a lane, none of them dead.
pub(crate) type Heads = VecDeque<Head>;

impl Tx<'_> {
    /// Up to `depth` messages of each of these lanes, whose holds are locked. It leaves out a lane that is empty,
    /// and drops its hold; and one whose head is dead, and stops its hold.
    pub(super) async fn runs(
        &mut self,
        queue: QueueId,
        lanes: &[Lane],
        depth: usize,
    ) -> sqlx::Result<HashMap<Lane, Heads>> {
        const COLUMNS: &str = select_message!(
            "id, attempts, failures, solo_runs, CASE WHEN state = 'dying' THEN coalesce(error, '') END,
             history, error, stored_at, state = 'dead', lane, mark, retries,
             (SELECT layout FROM omnibox.layouts AS own WHERE own.queue = $1 AND own.topic = stored.topic),
             EXISTS (SELECT 1 FROM omnibox.relays WHERE queue = $1), salted"
        );
        // With `lane =` the planner may walk the primary key instead, through every other lane.
        let of = |lane, more| {
            format!(
                "{COLUMNS}{more} FROM omnibox.messages AS stored WHERE queue = $1 AND lane BETWEEN {lane} AND {lane} ORDER BY lane, id LIMIT $3"
            )
        };
        let sql = if self.store.is_postgres() {
            // Large messages beyond the end of a run are not sent for nothing.
            let run = of(
                "wanted",
                ", sum(octet_length(value)) OVER (ORDER BY lane, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before",
            );
            format!(
                "SELECT run.* FROM unnest($2) AS wanted, LATERAL ({run}) AS run WHERE coalesce(before, 0) < {RUN_BYTES}"
            )
        } else {
            of("$2", "")
        };
        let mut found = HashMap::<Lane, (Heads, usize)>::new();
        let query = self.query(&sql).bind(queue.0).column(lanes.iter().map(|lane| lane.0)).bind(depth as i64);
        query
            .each(|row| {
                let (run, bytes) = found.entry(Lane(row.get(17)?)).or_default();
                if row.get(16)? {
                    *bytes = RUN_BYTES;
                } else if *bytes < RUN_BYTES {
                    let head = Head::read(&row, run.back().map(|last| last.id))?;
                    *bytes += head.message.record.size();
                    run.push_back(head);
                }
                Ok(true)
            })
            .await?;
        let empty = lanes.iter().filter(|lane| !found.contains_key(lane));
        self.on_holds("DELETE FROM omnibox.holds", queue, empty.copied().collect()).await?;
        let dead = found.extract_if(|_, (run, _)| run.is_empty()).map(|(lane, _)| lane).collect();
        self.on_holds("UPDATE omnibox.holds SET claim = NULL, due_at = NULL", queue, dead).await?;
        Ok(found.into_iter().map(|(lane, (run, _))| (lane, run)).collect())
    }

    async fn on_holds(&mut self, change: &str, queue: QueueId, lanes: Vec<Lane>) -> sqlx::Result<()> {
        if lanes.is_empty() {
            return Ok(());
        }
        // During a restore, a lane's messages may be missing only because they are not in yet.
        let sql = format!("{change} WHERE queue = $1 AND lane {{among $2}} AND {{whole}}");
        self.query(&sql).bind(queue.0).column(lanes.iter().map(|lane| lane.0)).run().await
    }

    /// Moves lanes on after their heads have left them. Returns what runs next under each claim that still stands.
    pub(crate) async fn advance(
        &mut self,
        queue: QueueId,
        claims: &[Claim],
        depth: usize,
    ) -> sqlx::Result<HashMap<Claim, Heads>> {
        // What is read after this includes all that was added to the lanes.
        let lock =
            "SELECT lane, claim, due_at IS NULL FROM omnibox.holds WHERE queue = $1 AND lane {among $2}
                    ORDER BY lane {for update}";
        let lanes = BTreeSet::from_iter(claims.iter().map(|claim| claim.lane.0));
        let query = self.query(lock).bind(queue.0).column(lanes);
        let holds: Vec<(Lane, Option<Uuid>, bool)> =
            query.all(|row| Ok((Lane(row.get(0)?), row.get(1)?, row.get(2)?))).await?;
        let mut runs = self.runs(queue, &Vec::from_iter(holds.iter().map(|hold| hold.0)), depth).await?;
        // A head that runs at most once is written as dead first, and another replica may have stopped its lane.
        let revived = holds.iter().filter(|(lane, _, stopped)| *stopped && runs.contains_key(lane));
        self.on_holds("UPDATE omnibox.holds SET due_at = {now}", queue, revived.map(|hold| hold.0).collect())
            .await?;
        let standing = holds.into_iter().filter_map(|(lane, token, _)| Some(Claim { lane, token: token? }));
        let ours = standing.filter(|claim| claims.contains(claim));
        Ok(ours.filter_map(|claim| Some((claim, runs.remove(&claim.lane)?))).collect())
    }

    /// For the transaction that deletes a head under a claim that may have lapsed: another replica may have found it
    /// dead meanwhile and stopped its lane, which nothing else would start again.
    pub(crate) async fn revive(&mut self, queue: QueueId, claim: Claim) -> sqlx::Result<()> {
        self.on_holds("UPDATE omnibox.holds SET due_at = coalesce(due_at, {now})", queue, vec![claim.lane])
            .await
    }

    /// Deletes messages that have run to their end outside a transaction.
    pub(crate) async fn remove(&mut self, queue: QueueId, names: &[HeadName]) -> sqlx::Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let delete = self.query(
            "DELETE FROM omnibox.messages WHERE id {among $1} AND (id, mark) IN (SELECT * FROM {rows id=$1 mark=$2})
             AND {current $3 $4}",
        );
        let delete = delete.column(names.iter().map(|name| name.0)).column(names.iter().map(|name| name.1));
        delete.bind(queue.0).bind(queue.1).run().await
    }
}
