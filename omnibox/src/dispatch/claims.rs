//! Finds stored messages that are due, and keeps other replicas off them while they run here.

use std::time::{Duration, Instant};

use super::{Dispatcher, job::Stored, lanes::Held};
use crate::{
    Result,
    observe::Duty,
    outcome::describe,
    retry::Patience,
    store::{Claim, Fate, Role, transact},
};

/// How soon we notice what another replica, or an operator, has made due.
const IDLE_POLL: Duration = Duration::from_secs(1);
/// Keeps a lane that is due, but locked by another replica, from being asked for in a tight loop.
const BUSY_POLL: Duration = Duration::from_millis(2);
/// How far apart the stored messages of handlers that are out are tried, however many are due.
const OUTAGE_POLL: Duration = Duration::from_millis(50);
/// The most lanes that are claimed beyond one for each worker, and how soon they are looked at again.
const MOST_AHEAD: usize = 256;
const AHEAD_POLL: Duration = Duration::from_millis(50);

impl Dispatcher {
    pub(super) async fn claim_due(&self) -> ! {
        let mut patience = Patience::new();
        let duty = self
            .context
            .health
            .duty(format!("{} {:?}", self.policy.role.as_str(), self.policy.name), Duty::LOOP);
        while !self.context.stop.is_cancelled() {
            duty.renew();
            match self.claim_once().await {
                Ok(next_due) => {
                    patience = Patience::new();
                    tokio::time::sleep(BUSY_POLL).await;
                    let _ = tokio::time::timeout(next_due, self.look_again.notified()).await;
                }
                Err(error) => {
                    _ = patience.wait("look for waiting messages", &error, &self.context.stop).await
                }
            }
        }
        drop(duty);
        std::future::pending().await
    }

    /// Returns how long there is no need to look again.
    pub(super) async fn claim_once(&self) -> Result<Duration> {
        self.move_lanes_on().await?;
        let (concurrency, quick) = (self.policy.concurrency, std::mem::take(&mut self.lanes.lock().quick));
        let ahead = |runs: usize| MOST_AHEAD.min(4 * runs);
        let room =
            || (concurrency + ahead(quick.values().sum())).saturating_sub(self.lanes.lock().held.len());
        let mut outlook = Vec::new();
        let idle = self.lanes.lock().held.is_empty();
        if room() > 0 && (!idle || self.context.store.has_outlook(self.queue).await?) {
            outlook = transact!(self.context.store, Read, |tx| tx.outlook(self.queue).await?)?;
        }
        outlook.retain(|(needs, _)| self.knows(needs));
        let (share, mut next_due) = (concurrency.div_ceil(outlook.len().max(1)), IDLE_POLL);
        let out: Vec<_> = self.board.all_out().into_iter().map(|route| self.downstream_of(route)).collect();
        let probed_at = self.lanes.lock().probed_at;
        let rest = probed_at.map_or(Duration::ZERO, |at| OUTAGE_POLL.saturating_sub(at.elapsed()));
        for (needs, due_in) in outlook {
            let (is_out, share) =
                (out.contains(&needs), share + quick.get(&needs).map_or(0, |runs| ahead(*runs)));
            let (share, due_in) = if is_out { (1, due_in.max(rest)) } else { (share, due_in) };
            let taken = self.lanes.lock().held.values().filter(|lane| lane.needs == needs).count();
            let limit = room().min(share.saturating_sub(taken));
            if limit > 0 {
                next_due = next_due.min(due_in);
            }
            if limit > 0 && due_in.is_zero() {
                if is_out {
                    self.lanes.lock().probed_at = Some(Instant::now());
                }
                self.claim(&needs, limit).await?;
            }
        }
        // With plenty claimed, the next look can wait until it has more to do.
        let mut lanes = self.lanes.lock();
        lanes.slack = lanes.held.len().saturating_sub(concurrency) / 2;
        Ok(if lanes.slack > 0 { AHEAD_POLL } else { next_due })
    }

    async fn claim(&self, needs: &str, limit: usize) -> Result<()> {
        let Self { context, queue, .. } = self;
        let claimed = transact!(context.store, Write, |tx| tx
            .claim(*queue, needs, limit, context.process.lease)
            .await?)?;
        for (claim, run, lapsed) in claimed {
            let (mut lane, mut lanes) = (Held::new(needs.into(), run), self.lanes.lock());
            let Some(first) = lane.next(claim) else { continue };
            let holder_died = lapsed.is_some_and(|lapsed| !lanes.held.contains_key(&lapsed));
            lanes.held.insert(claim, lane);
            drop(lanes);
            // Sending a record runs none of the user's code, so a relay has no suspects.
            let suspect = self.policy.role == Role::Group && (holder_died || first.head.solo_runs > 0);
            self.board.submit_stored(self.admit(Stored { suspect, ..first }));
        }
        Ok(())
    }

    pub(super) async fn renew_claims(&self) -> ! {
        let Self { context, queue, .. } = self;
        loop {
            tokio::time::sleep(context.process.lease / 3).await;
            let claims = self.held_claims();
            if !claims.is_empty()
                && let Err(error) = transact!(context.store, Write, |tx| tx
                    .renew(*queue, &claims, context.process.lease)
                    .await?)
            {
                tracing::warn!(error = describe(&error), "could not renew the claims on waiting messages");
            }
        }
    }

    /// Lets another replica have our lanes at once, and with no suspicion on them.
    pub(crate) async fn release_claims(&self) {
        let (queue, claims) = (self.queue, self.held_claims());
        if claims.is_empty() {
            return;
        }
        let sent = self.sent_under(&claims);
        let released = transact!(self.context.store, Write, |tx| {
            tx.remove(queue, &sent).await?;
            for claim in tx.advance(queue, &claims, 1).await?.into_keys() {
                tx.release(queue, claim, &Fate::needing("")).await?;
            }
        });
        match released {
            Ok(()) => self.count_sent(&claims),
            Err(error) => {
                tracing::warn!(error = describe(&error), "could not release the claims; they will lapse")
            }
        }
    }

    fn held_claims(&self) -> Vec<Claim> {
        self.lanes.lock().held.keys().copied().collect()
    }
}
