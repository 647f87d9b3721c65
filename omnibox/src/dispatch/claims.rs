//! Finds stored messages that are due, and keeps other replicas off them while they run here.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use super::{Dispatcher, Patience, describe, job::Stored};
use crate::{
    Result,
    observe::Duty,
    store::{Claim, Fate, Role, transact},
};

/// How soon we notice what another replica, or an operator, has made due.
const IDLE_POLL: Duration = Duration::from_secs(1);
/// Keeps a lane that is due, but locked by another replica, from being asked for in a tight loop.
const BUSY_POLL: Duration = Duration::from_millis(2);
/// How far apart the stored messages of handlers that are out are tried, however many are due.
const OUTAGE_POLL: Duration = Duration::from_millis(50);

impl Dispatcher {
    pub(super) async fn claim_due(&self) -> Infallible {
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
        let Self { context, queue, .. } = self;
        let room = || self.policy.concurrency.saturating_sub(self.claims.lock().len());
        if room() == 0 {
            return Ok(IDLE_POLL);
        }
        let mut next_due = IDLE_POLL;
        let mut outlook = transact!(context.store, Read, |tx| tx.outlook(*queue).await?)?;
        outlook.retain(|(needs, _)| self.knows(needs));
        let share = self.policy.concurrency.div_ceil(outlook.len().max(1));
        let out: Vec<_> = self.board.all_out().into_iter().map(|route| self.downstream_of(route)).collect();
        let rest = OUTAGE_POLL.saturating_sub(self.probed_at.lock().elapsed());
        for (needs, due_in) in outlook {
            let is_out = out.contains(&needs);
            let (share, due_in) = if is_out { (1, due_in.max(rest)) } else { (share, due_in) };
            let taken = self.claims.lock().values().filter(|route| **route == needs).count();
            let limit = room().min(share.saturating_sub(taken));
            if limit > 0 {
                next_due = next_due.min(due_in);
            }
            if limit == 0 || !due_in.is_zero() {
                continue;
            }
            if is_out {
                *self.probed_at.lock() = Instant::now();
            }
            let claimed =
                transact!(context.store, Write, |tx| tx.claim(*queue, &needs, limit, context.lease).await?)?;
            for (claim, head, lapsed) in claimed {
                let head = self.admit(claim, head);
                let mut claims = self.claims.lock();
                claims.insert(claim, needs.clone());
                let holder_died = lapsed.is_some_and(|lapsed| !claims.contains_key(&lapsed));
                // Sending a record runs none of the user's code, so a relay has no suspects.
                let suspect = self.policy.role == Role::Group && (holder_died || head.solo_runs > 0);
                self.board.submit_stored(Stored { suspect, ..Stored::new(claim, head, Instant::now()) });
            }
        }
        Ok(next_due)
    }

    pub(super) async fn renew_claims(&self) -> Infallible {
        let Self { context, queue, .. } = self;
        loop {
            tokio::time::sleep(context.lease / 3).await;
            let claims = self.held_claims();
            if !claims.is_empty()
                && let Err(error) =
                    transact!(context.store, Write, |tx| tx.renew(*queue, &claims, context.lease).await?)
            {
                tracing::warn!(error = describe(&error), "could not renew the claims on waiting messages");
            }
        }
    }

    /// Lets another replica have our lanes at once, and with no suspicion on them.
    pub(crate) async fn release_claims(&self) {
        for claim in self.held_claims() {
            let now = Fate::needing("");
            if let Err(error) =
                transact!(self.context.store, Write, |tx| tx.release(self.queue, claim, &now).await?)
            {
                return tracing::warn!(
                    error = describe(&error),
                    "could not release the claims; they will lapse"
                );
            }
        }
    }

    fn held_claims(&self) -> Vec<Claim> {
        self.claims.lock().keys().copied().collect()
    }
}
