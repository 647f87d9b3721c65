//! Runs many arrivals in one call of a handler, and finds the guilty one by halves.

use std::sync::Arc;

use tokio::sync::RwLockReadGuard;

use super::{
    Dispatcher,
    attempt::{Failed, commit_failure},
    board::PROBE_INTERVAL,
    forming::Turn,
    gathered::{Gathered, mark, newly},
    job::{Job, Queued, Running},
    plan::{Plan, Rules},
};
use crate::{
    Result,
    message::Message,
    retry::Patience,
    store::{Access, Connection, Custody, Ended},
};

/// What one call of a handler needs. A batch may wait out an outage, so it keeps company only part by part.
type Seat<'a> = (RwLockReadGuard<'a, ()>, Connection<'a>);

impl Dispatcher {
    /// Sees an arrival to its end together with others of its handler.
    pub(super) async fn in_batch(&self, first: &Running, rules: &Rules, turn: Turn<'_>) -> Option<Job> {
        let size = rules.batch_size.unwrap_or(1);
        turn.linger(&self.board, size).await;
        let alike = |other: &Queued| {
            matches!(self.plan_arrival(other), Plan::Batch(others) if others.route == rules.route)
                && (other.quiet, other.salted) == (first.quiet, first.salted)
        };
        let (mut seat, mut patience) = (None, Patience::new());
        // First, so that the batch has all that comes while it waits for a connection.
        match self.seat(rules).await {
            Ok(taken) => seat = Some(taken),
            Err(error) => _ = patience.wait("process a batch", &error, &self.context.stop).await,
        }
        let is_out = || self.board.is_out(rules.route);
        let gathered = Gathered::new(&self.board, first, if is_out() { 1 } else { size }, alike);
        let (_running, all) = (turn.end(), Vec::from_iter(gathered.iter()));

        // Halves run in order, and a failure that is stored holds its key, so each key keeps its order.
        let mut parts = vec![&all[..]];
        while let Some(part) = parts.pop() {
            if part.len() < all.len() && is_out() && part.iter().any(|each| each.is_ours()) {
                self.context.stop.run_until_cancelled(tokio::time::sleep(PROBE_INTERVAL)).await;
            }
            let ours: Vec<_> = part.iter().copied().filter(|each| each.is_ours()).collect();
            if ours.is_empty() {
                continue;
            }
            match self.run_part(seat.take(), &ours, rules).await {
                Ok(true) => {}
                Ok(false) => parts.extend([&part[part.len() / 2..], &part[..part.len() / 2]]),
                Err(error) => {
                    patience.wait("process a batch", &error, &self.context.stop).await;
                    parts.push(part);
                }
            }
        }
        gathered.finish()
    }

    async fn seat(&self, rules: &Rules) -> Result<Seat<'_>> {
        Ok((
            self.context.company.read().await,
            self.context.store.connect(Access::Handler(rules.timeout)).await?,
        ))
    }

    /// Returns whether the part is dealt with. If not, it has failed, and is to be split.
    async fn run_part(&self, seat: Option<Seat<'_>>, part: &[&Queued], rules: &Rules) -> Result<bool> {
        let (_company, connection) = match seat {
            Some(seat) => seat,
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
        guilty.done(false);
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
        let marked = mark(&mut tx, self.basis(), part).await?;
        let new = || newly(part, &marked);
        // In a statement of its own: a mark that we waited for may have come with a hold.
        let held = tx.held_among(self.queue, new().map(|each| each.lane)).await?;
        let (held, free): (Vec<_>, Vec<_>) = new().partition(|each| held.contains(&each.lane));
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
}
