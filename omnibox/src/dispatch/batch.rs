//! Many arrivals in one transaction: for a handler of batches, or to be stored.

use std::{collections::HashSet, sync::Arc};

use tokio::sync::RwLockReadGuard;

use super::{
    Dispatcher,
    attempt::{Failed, commit_failure},
    board::PROBE_INTERVAL,
    forming::Turn,
    job::{Job, Queued},
    plan::{Plan, Rules},
};
use crate::{
    Result,
    message::Message,
    retry::Patience,
    store::{Access, Connection, Custody, Ended, Fate, QueueId, Standing, Tx, transact},
};

/// The most arrivals that are stored in one transaction.
const MOST_LANDED: usize = 1000;

/// What one call of a handler needs. A batch may wait out an outage, so it keeps company only part by part.
type Seat<'a> = (RwLockReadGuard<'a, ()>, Connection<'a>);

impl Dispatcher {
    /// Sees an arrival to its end together with others like it. Without `rules`, they are stored.
    pub(super) async fn in_batch(
        &self,
        job: &Job,
        rules: Option<Rules>,
        turn: Option<Turn<'_>>,
    ) -> Option<Job> {
        let Job::Arrived(first) = job else { return None };
        let lane = first.message.lane;
        let alike = |other: &Queued| match (self.plan_arrival(other), rules) {
            (Plan::Batch(others), Some(rules)) => {
                others.route == rules.route && other.message.quiet == first.message.quiet
            }
            (Plan::Land, None) => true,
            (Plan::Call(_) | Plan::Batch(_), None) => other.message.lane == lane,
            _ => false,
        };
        if let Some((turn, size)) = turn.as_ref().zip(rules.and_then(|rules| rules.batch_size)) {
            turn.linger(&self.board, size).await;
        }
        // First, so that the batch has all that comes while it waits for a connection.
        let mut seat = match &rules {
            Some(rules) => Some(self.seat(rules).await),
            None => None,
        };
        let is_out = || rules.is_some_and(|rules| self.board.is_out(rules.route));
        let limit =
            if is_out() { 1 } else { rules.and_then(|rules| rules.batch_size).unwrap_or(MOST_LANDED) };
        let others = self.board.gather(lane, limit - 1, alike);
        let _running = turn.map(Turn::end);
        let all: Vec<&Queued> = std::iter::once(first).chain(&others).map(|each| &**each).collect();

        // Halves run in order, and a failure that is stored holds its key, so each key keeps its order.
        let (mut parts, mut patience) = (vec![&all[..]], Patience::new());
        while let Some(part) = parts.pop() {
            if part.len() < all.len() && is_out() && part.iter().any(|each| !each.receipt.is_withdrawn()) {
                self.context.stop.run_until_cancelled(tokio::time::sleep(PROBE_INTERVAL)).await;
            }
            let ours: Vec<_> = part.iter().copied().filter(|each| !each.receipt.is_withdrawn()).collect();
            let dealt_with = match &rules {
                _ if ours.is_empty() => continue,
                Some(rules) => self.run_part(seat.take(), &ours, rules).await,
                None => self.land(&ours).await.map(|()| true),
            };
            match dealt_with {
                Ok(true) => {}
                Ok(false) => parts.extend([&part[part.len() / 2..], &part[..part.len() / 2]]),
                Err(error) => {
                    patience.wait("process a batch", &error, &self.context.stop).await;
                    parts.push(part);
                }
            }
        }
        let lanes: HashSet<_> = others.iter().map(|each| each.message.lane).collect();
        self.board.finish_all(lanes.into_iter().filter(|other| *other != lane));
        self.board.finish(Some(first), None)
    }

    async fn land(&self, part: &[&Queued]) -> Result<()> {
        let marked = transact!(self.context.store, Worker, |tx| {
            let marked = mark(&mut tx, self.queue, part).await?;
            self.store_untried(&mut tx, newly(part, &marked).collect()).await?;
            marked
        })?;
        self.wake();
        self.report(part, &marked, true);
        Ok(())
    }

    async fn store_untried(&self, tx: &mut Tx<'_>, arrivals: Vec<&Queued>) -> sqlx::Result<()> {
        let standing = |each: &&Queued| {
            let out = each.rules.filter(|rules| self.board.is_out(rules.route));
            let needs = out.map(|rules| self.downstream_of(rules.route)).unwrap_or_default();
            Standing { fate: Fate::needing(needs), ..Standing::default() }
        };
        let standings: Vec<_> = arrivals.iter().map(standing).collect();
        tx.enqueue(self.queue, &Vec::from_iter(arrivals.iter().map(|each| &*each.message).zip(&standings)))
            .await
    }

    async fn seat(&self, rules: &Rules) -> Result<Seat<'_>> {
        Ok((
            self.context.company.read().await,
            self.context.store.connect(Access::Handler(rules.timeout)).await?,
        ))
    }

    /// Returns whether the part is dealt with. If not, it has failed, and is to be split.
    async fn run_part(
        &self,
        seat: Option<Result<Seat<'_>>>,
        part: &[&Queued],
        rules: &Rules,
    ) -> Result<bool> {
        let (_company, connection) = match seat {
            Some(seat) => seat?,
            None => self.seat(rules).await?,
        };
        let Err(failed) = self.commit_part(connection, part, rules).await? else { return Ok(true) };
        match part {
            [guilty] => self.convict(guilty, rules, failed).await?,
            _ if failed.escaped => {
                for each in part {
                    self.convict(each, rules, Failed::ended(Ended::Openly)).await?;
                }
            }
            _ => return self.blame(failed).await.map(|_| false),
        }
        Ok(true)
    }

    async fn convict(&self, guilty: &Queued, rules: &Rules, failed: Failed) -> Result<()> {
        let verdict = self.judge(&guilty.message, (0, 0), rules, failed).await?;
        self.settle_arrival(guilty, &verdict).await?;
        guilty.receipt.done(false);
        Ok(())
    }

    async fn commit_part(
        &self,
        mut connection: Connection<'_>,
        part: &[&Queued],
        rules: &Rules,
    ) -> Result<Result<(), Failed>> {
        let mut tx = connection.begin().await?;
        let custody = Custody::of(&mut tx).await?;
        let marked = mark(&mut tx, self.queue, part).await?;
        let new = || newly(part, &marked);
        // In a statement of its own: a mark that we waited for may have come with a hold.
        let held = tx.held_among(self.queue, new().map(|each| each.message.lane)).await?;
        let (held, free): (Vec<_>, Vec<_>) = new().partition(|each| held.contains(&each.message.lane));
        let free: Vec<Arc<Message>> = free.iter().map(|each| each.message.clone()).collect();
        let ran = async {
            if let Some(messages) = free.split_first() {
                self.call_in((&mut tx, &custody), messages, 0, rules).await?;
            }
            if !held.is_empty()
                && let Some(how) = custody.inquire(&mut tx, false).await
            {
                return Err(Failed::ended(how));
            }
            // After the handler, so that the holds are locked only briefly.
            self.store_untried(&mut tx, held).await.map_err(commit_failure)?;
            custody.commit(&mut tx, None).await.map(drop).map_err(commit_failure)
        };
        let ran = ran.await;
        let broken = ran.as_ref().is_err_and(|failed| failed.cut_short) || tx.rollback().await.is_err();
        if ran.is_ok() {
            self.succeeded(&free);
            if free.len() < new().count() {
                self.wake();
            }
            self.report(part, &marked, false);
        }
        Ok(ran.map_err(|failed| Failed { cut_short: broken, ..failed }))
    }

    fn report(&self, part: &[&Queued], marked: &[bool], stored: bool) {
        self.context.stats.counts().duplicates.add(marked.iter().filter(|new| !**new).count());
        part.iter().zip(marked).for_each(|(each, new)| each.receipt.done(stored && *new));
    }
}

async fn mark(tx: &mut Tx<'_>, queue: QueueId, part: &[&Queued]) -> sqlx::Result<Vec<bool>> {
    tx.mark_all(queue, &Vec::from_iter(part.iter().map(|each| (each.stream, &*each.message)))).await
}

/// Those that this transaction has marked.
fn newly<'a>(part: &[&'a Queued], marked: &[bool]) -> impl Iterator<Item = &'a Queued> {
    part.iter().zip(marked).filter(|(_, new)| **new).map(|(each, _)| *each)
}
