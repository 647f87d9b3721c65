//! Stores many arrivals in one transaction, without a call.

use super::{
    Dispatcher,
    gathered::{Gathered, mark, newly},
    job::{Job, Queued, Running},
    plan::Plan,
};
use crate::{
    Result,
    retry::Patience,
    store::{Fate, Standing, Tx, transact},
};

/// The most arrivals that are stored in one transaction.
const MOST_LANDED: usize = 1000;

impl Dispatcher {
    /// Stores an arrival with those behind it, and with others that are to be stored.
    pub(super) async fn land(&self, first: &Running) -> Option<Job> {
        let alike = |other: &Queued| match self.plan_arrival(other) {
            Plan::Land => true,
            Plan::Call(_) | Plan::Batch(_) => other.lane == first.lane,
            _ => false,
        };
        let (gathered, mut patience) =
            (Gathered::new(&self.board, first, MOST_LANDED, alike), Patience::new());
        while let Err(error) =
            self.land_these(&Vec::from_iter(gathered.iter().filter(|each| each.is_ours()))).await
        {
            patience.wait("store messages", &error, &self.context.stop).await;
        }
        gathered.finish()
    }

    async fn land_these(&self, part: &[&Queued]) -> Result<()> {
        if part.is_empty() {
            return Ok(());
        }
        let marked = transact!(self.context.store, Worker, |tx| {
            let marked = mark(&mut tx, self.basis(), part).await?;
            self.store_untried(&mut tx, newly(part, &marked).collect()).await?;
            marked
        })?;
        self.wake();
        self.report(part, &marked, true);
        Ok(())
    }

    pub(super) async fn store_untried(&self, tx: &mut Tx<'_>, arrivals: Vec<&Queued>) -> sqlx::Result<()> {
        let standing = |each: &&Queued| {
            let out = each.rules.filter(|rules| self.board.is_out(rules.route));
            let needs = out.map(|rules| self.downstream_of(rules.route)).unwrap_or_default();
            Standing { fate: Fate::needing(needs), ..Standing::default() }
        };
        let standings: Vec<_> = arrivals.iter().map(standing).collect();
        tx.enqueue(self.queue, &Vec::from_iter(arrivals.iter().map(|each| &*each.message).zip(&standings)))
            .await
    }
}
