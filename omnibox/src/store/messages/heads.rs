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

/// How much of a lane is read at once: up to so many messages, until there are so many bytes.
#[derive(Clone, Copy)]
pub(crate) struct Prefetch {
    pub messages: usize,
    bytes: usize,
    pub is_batched: bool,
}

impl Prefetch {
    pub(super) const ONE: Self = Self { messages: 1, bytes: 1, is_batched: false };
    const LEAST_BYTES: usize = 64 << 10;
    /// For all lanes whose messages lane_heads in batches.
    const SHARED_BYTES: usize = 16 << 20;

    /// For messages of about this size. With `batched_among`, they lane_heads in batches, and so many lanes are claimed.
    pub(crate) fn of(size: usize, batched_among: Option<usize>) -> Self {
        let bytes = batched_among.map_or(0, |lanes| Self::SHARED_BYTES / lanes.max(8)).max(Self::LEAST_BYTES);
        let most = if batched_among.is_some() { 1000 } else { 64 };
        Self { messages: (bytes / size.max(1)).clamp(1, most), bytes, is_batched: batched_among.is_some() }
    }
}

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
        Arc::make_mut(&mut message).salted = row.get("salted")?;
        if row.get::<Option<&str>>("layout")?.is_some() {
            Arc::make_mut(&mut message).record.layout = Some(Arc::new(row.json("layout")?));
        }
        Ok(Self {
            message,
            mark: row.get("mark")?,
            retries: row.get("retries")?,
            // A relay deletes what it has sent only once it has sent all that was read.
            follows: follows.filter(|_| !row.get("is_relays").unwrap_or(true)),
            id: row.get("id")?,
            attempts: row.get("attempts")?,
            failures: row.get("failures")?,
            solo_runs: row.get("solo_runs")?,
            dying_of: row.get("dying_of")?,
            history: History::read(row)?,
        })
    }
}

/// The first messages of a lane, none of them dead.
pub(crate) type Heads = VecDeque<Head>;

impl Tx<'_> {
    /// The first messages of each of these lanes, whose holds are locked. It leaves out a lane that is empty,
    /// and drops its hold; and one whose head is dead, and stops its hold.
    pub(super) async fn heads(
        &mut self,
        queue: QueueId,
        lanes: &[Lane],
        Prefetch { messages: depth, bytes: most_bytes, .. }: Prefetch,
    ) -> sqlx::Result<HashMap<Lane, Heads>> {
        const COLUMNS: &str = select_message!(
            "id, attempts, failures, solo_runs, CASE WHEN state = 'dying' THEN coalesce(error, '') END AS dying_of,
             history, error, stored_at, state = 'dead' AS is_dead, lane, mark, retries,
             (SELECT layout FROM omnibox.layouts AS own WHERE own.queue = $1 AND own.topic = stored.topic) AS layout,
             EXISTS (SELECT 1 FROM omnibox.relays WHERE queue = $1) AS is_relays, salted"
        );
        // With `lane =` the planner may walk the primary key instead, through every other lane.
        let of = |lane, more| {
            format!(
                "{COLUMNS}{more} FROM omnibox.messages AS stored WHERE queue = $1 AND lane BETWEEN {lane} AND {lane} ORDER BY lane, id LIMIT $3"
            )
        };
        let sql = if self.store.is_postgres() {
            // Large messages beyond the limit are not sent for nothing.
            let lane_heads = of(
                "wanted",
                ", sum(octet_length(value)) OVER (ORDER BY lane, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before",
            );
            format!(
                "SELECT lane_heads.* FROM unnest($2) AS wanted, LATERAL ({lane_heads}) AS lane_heads WHERE coalesce(before, 0) < $4"
            )
        } else {
            of("$2", "")
        };
        let mut found = HashMap::<Lane, (Heads, usize)>::new();
        let query = self.query(&sql).bind(queue.0).column(lanes.iter().map(|lane| lane.0)).bind(depth as i64);
        query
            .bind(most_bytes as i64)
            .each(|row| {
                let (lane_heads, bytes) = found.entry(Lane(row.get("lane")?)).or_default();
                if row.get("is_dead")? {
                    *bytes = most_bytes;
                } else if *bytes < most_bytes {
                    let head = Head::read(&row, lane_heads.back().map(|last| last.id))?;
                    *bytes += head.message.record.size();
                    lane_heads.push_back(head);
                }
                Ok(true)
            })
            .await?;
        let empty = lanes.iter().filter(|lane| !found.contains_key(lane));
        self.on_holds("DELETE FROM omnibox.holds", queue, empty.copied().collect()).await?;
        let dead =
            found.extract_if(|_, (lane_heads, _)| lane_heads.is_empty()).map(|(lane, _)| lane).collect();
        self.on_holds("UPDATE omnibox.holds SET claim = NULL, due_at = NULL", queue, dead).await?;
        Ok(found.into_iter().map(|(lane, (lane_heads, _))| (lane, lane_heads)).collect())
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
        prefetch: Prefetch,
    ) -> sqlx::Result<HashMap<Claim, Heads>> {
        // What is read after this includes all that was added to the lanes.
        let lock =
            "SELECT lane, claim, due_at IS NULL AS is_stopped FROM omnibox.holds WHERE queue = $1 AND lane {among $2}
                    ORDER BY lane {for update}";
        let lanes = BTreeSet::from_iter(claims.iter().map(|claim| claim.lane.0));
        let query = self.query(lock).bind(queue.0).column(lanes);
        let holds: Vec<(Lane, Option<Uuid>, bool)> =
            query.all(|row| Ok((Lane(row.get("lane")?), row.get("claim")?, row.get("is_stopped")?))).await?;
        let mut heads = self.heads(queue, &Vec::from_iter(holds.iter().map(|hold| hold.0)), prefetch).await?;
        // A head that runs at most once is written as dead first, and another replica may have stopped its lane.
        let revived = holds.iter().filter(|(lane, _, stopped)| *stopped && heads.contains_key(lane));
        self.on_holds("UPDATE omnibox.holds SET due_at = {now}", queue, revived.map(|hold| hold.0).collect())
            .await?;
        let standing = holds.into_iter().filter_map(|(lane, token, _)| Some(Claim { lane, token: token? }));
        let ours = standing.filter(|claim| claims.contains(claim));
        Ok(ours.filter_map(|claim| Some((claim, heads.remove(&claim.lane)?))).collect())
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
