//! Brings stored messages that are due to the scheduler, and keeps other replicas off their keys meanwhile.

mod claims;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::claims::Claims;
use super::{
    Downstream, Shared,
    job::{Job, Stored},
};
use crate::{
    Result,
    observe::Duty,
    outcome::describe,
    retry::Backoff,
    store::{Claim, Head, Heads, Onward, Prefetch, Settlement},
};

/// How soon we notice what another replica, or an operator, has made due.
const IDLE_POLL: Duration = Duration::from_secs(1);
/// Keeps a key that is due, but locked by another replica, from being asked for in a tight loop.
const BUSY_POLL: Duration = Duration::from_millis(2);
/// How far apart the stored messages of downstreams that are out are tried, however many are due.
const OUTAGE_POLL: Duration = Duration::from_millis(50);
/// How soon to look again while more keys are claimed than there are workers.
const AHEAD_POLL: Duration = Duration::from_millis(50);

pub(super) struct Claimer {
    shared: Arc<Shared>,
    claims: Mutex<Claims>,
    /// How many keys have been claimed for downstreams that are out, and when the last was.
    probed: Mutex<(usize, Option<Instant>)>,
    /// Rung when there may be more to claim.
    look_again: Notify,
}

impl Claimer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, claims: Mutex::default(), probed: Mutex::default(), look_again: Notify::new() }
    }

    pub(super) fn wake(&self) {
        self.look_again.notify_one();
    }

    pub(super) fn has_claims(&self) -> bool {
        self.claims.lock().len() > 0
    }

    pub(super) async fn run(&self) -> ! {
        tokio::join!(self.keep_claiming(), self.keep_renewing(), self.keep_reporting()).0
    }

    async fn keep_claiming(&self) -> ! {
        let (Shared { context, policy, .. }, mut backoff) = (&*self.shared, Backoff::new());
        let duty = context.health.duty(format!("{} {:?}", policy.role.as_str(), policy.name), Duty::LOOP);
        while !context.stop.is_cancelled() {
            duty.renew();
            match self.claim_due().await {
                Ok(next_due) => {
                    backoff = Backoff::new();
                    tokio::time::sleep(BUSY_POLL).await;
                    let _ = tokio::time::timeout(next_due, self.look_again.notified()).await;
                }
                Err(error) => _ = backoff.wait("look for waiting messages", &error, &context.stop).await,
            }
        }
        drop(duty);
        std::future::pending().await
    }

    async fn keep_renewing(&self) -> ! {
        let Shared { context, queue, .. } = &*self.shared;
        loop {
            tokio::time::sleep(context.process.lease / 3).await;
            let claims = self.claims.lock().all();
            if let Err(error) = context.store.renew(*queue, &claims, context.process.lease).await {
                tracing::warn!(error = describe(&error), "could not renew the claims on waiting messages");
            }
        }
    }

    /// Lets operators see which downstreams get only probes.
    async fn keep_reporting(&self) -> ! {
        let (Shared { context, queue, target, .. }, mut reported) = (&*self.shared, Vec::new());
        loop {
            tokio::time::sleep(IDLE_POLL).await;
            let out = self.outages();
            let slowdowns = || Vec::from_iter(out.iter().map(|each| target.describe(each)));
            if out != reported
                && context.store.report_slowdowns(*queue, &context.process, &slowdowns()).await.is_ok()
            {
                reported = out;
            }
        }
    }

    fn outages(&self) -> Vec<Downstream> {
        self.shared.scheduler.look(|scheduler| scheduler.outages().all())
    }

    /// Shares the workers evenly among what keys need. Returns how long there is no need to look again.
    pub(super) async fn claim_due(&self) -> Result<Duration> {
        let Shared { context, queue, policy, target, .. } = &*self.shared;
        self.read_on().await?;
        let (workers, ahead) = (policy.concurrency, self.claims.lock().take_ahead());
        let room = || (workers + ahead.in_all()).saturating_sub(self.claims.lock().len());
        let mut due =
            if room() > 0 { context.store.due_times(*queue, self.has_claims()).await? } else { Vec::new() };
        due.retain(|(needs, _)| target.knows(needs));
        let out = Vec::from_iter(self.outages().iter().map(|each| target.label(each)));
        // One probe puts off all others, so none may always come first.
        let first = self.probed.lock().0 % due.len().max(1);
        due.rotate_left(first);
        let (share, mut next_due) = (workers.div_ceil(due.len().max(1)), IDLE_POLL);
        for (needs, due_in) in due {
            let (is_out, taken) = (out.contains(&needs), self.claims.lock().needing(&needs));
            let (limit, due_in) = if is_out {
                let rest = self.probed.lock().1.map_or_default(|at| OUTAGE_POLL.saturating_sub(at.elapsed()));
                (usize::from(taken < share.div_ceil(4)), due_in.max(rest))
            } else {
                ((share + ahead.of(&needs)).saturating_sub(taken), due_in)
            };
            let limit = limit.min(room());
            if limit > 0 {
                next_due = next_due.min(due_in);
            }
            if limit > 0 && due_in.is_zero() {
                if is_out {
                    *self.probed.lock() = (first + 1, Some(Instant::now()));
                }
                self.claim(&needs, limit).await?;
            }
        }
        Ok(if self.claims.lock().has_plenty(workers) { AHEAD_POLL } else { next_due })
    }

    async fn claim(&self, needs: &str, limit: usize) -> Result<()> {
        let Shared { context, queue, target, .. } = &*self.shared;
        let read_at = Instant::now();
        for (claim, heads, lapsed) in context.store.claim(*queue, needs, limit, context.process.lease).await?
        {
            let Some(first) = heads.front() else { continue };
            let holder_died =
                self.claims.lock().add(claim, lapsed, needs, target.needs(&first.message, None));
            let isolated = !target.is_idempotent() && (holder_died || first.solo_runs > 0);
            self.schedule(claim, heads, read_at, isolated);
        }
        Ok(())
    }

    fn schedule(&self, claim: Claim, heads: Heads, read_at: Instant, isolated: bool) {
        let (Shared { scheduler, target, .. }, read) =
            (&*self.shared, self.claims.lock().begin(claim, heads.len()));
        let stored = |head| Stored { claim, head, read, read_at, isolated, attempt_written: false };
        let jobs = Vec::from_iter(heads.into_iter().map(|head| Job::stored(stored(head), &**target)));
        scheduler.change(|scheduler| scheduler.add(jobs));
    }

    /// Gives each key that has run all that was read its next messages, or lets it go. One transaction does that for many,
    /// so a stored message costs its worker no more statements than a live one.
    async fn read_on(&self) -> Result<()> {
        let (Shared { context, queue, .. }, spent) = (&*self.shared, self.claims.lock().spent());
        self.release(&spent).await?;
        for is_batched in [false, true] {
            let Some((claims, prefetch)) = self.claims.lock().wanting(is_batched) else { continue };
            let (sent, read_at) = (self.claims.lock().sent(&claims), Instant::now());
            let mut next = context.store.advance(*queue, &claims, &sent, prefetch).await?;
            self.count_deleted(&claims);
            for claim in claims {
                match next.remove(&claim) {
                    Some(heads) => self.schedule(claim, heads, read_at, false),
                    None => self.claims.lock().remove(claim),
                }
            }
        }
        Ok(())
    }

    /// Writes what has become of a key's first messages. An idempotent target's are deleted later, with others: if the
    /// process ends first, they run again.
    pub(super) async fn settle(
        &self,
        claim: Claim,
        heads: &[&Head],
        settlement: Settlement<'_>,
    ) -> Result<Onward> {
        let Shared { context, queue, target, .. } = &*self.shared;
        if target.is_idempotent() && matches!(settlement, Settlement::Delete) {
            self.claims.lock().note_sent(claim, heads);
            return Ok(Onward::Next);
        }
        let sent = self.claims.lock().sent(&[claim]);
        let onward = context.store.settle(*queue, claim, &sent, heads, settlement).await?;
        self.count_deleted(&[claim]);
        Ok(onward)
    }

    /// Says that these jobs have ended. Returns whether those behind them are to run.
    pub(super) fn move_on(&self, jobs: &[Job], onward: Onward) -> bool {
        let Some((first, stored)) = jobs.first().and_then(|first| Some((first, first.as_stored()?))) else {
            return true;
        };
        let is_batched = self.shared.rules(first).is_some_and(|rules| rules.batch_size > 1);
        let mut claims = self.claims.lock();
        let prefetch = Prefetch::of(first.message().record.size(), is_batched.then(|| claims.len()));
        let goes_on = claims.move_on(stored.claim, jobs.len(), onward, prefetch);
        if !goes_on && claims.needs_look() {
            self.wake();
        }
        goes_on
    }

    /// Lets another replica have our keys at once, and with no suspicion on them.
    pub(super) async fn release_all(&self) {
        let all = self.claims.lock().all();
        if let Err(error) = self.release(&all).await {
            tracing::warn!(error = describe(&error), "could not release the claims; they will lapse");
        }
    }

    async fn release(&self, claims: &[Claim]) -> Result<()> {
        let (sent, needs) = {
            let ours = self.claims.lock();
            (ours.sent(claims), ours.usual_needs(claims))
        };
        self.shared.context.store.release(self.shared.queue, &needs, &sent).await?;
        self.count_deleted(claims);
        claims.iter().for_each(|claim| self.claims.lock().remove(*claim));
        Ok(())
    }

    fn count_deleted(&self, claims: &[Claim]) {
        self.shared.context.stats.counts().relayed.add(self.claims.lock().forget_sent(claims));
    }
}
