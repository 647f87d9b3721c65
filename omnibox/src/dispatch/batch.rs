//! Many arrivals in one transaction: for a handler of batches, or to be stored.

use std::{collections::HashSet, sync::Arc};

use super::{
    Dispatcher, Patience,
    attempt::{Failed, commit_failure},
    board::PROBE_INTERVAL,
    job::{Arrival, Job},
    plan::{Plan, Rules},
};
use crate::{
    Result,
    message::Message,
    store::{Access, Standing},
};

/// The most arrivals that are stored in one transaction.
const MOST_LANDED: usize = 1000;

impl Dispatcher {
    /// Sees an arrival to its end together with others like it. Without `rules`, they are stored. `alone` is for
    /// a caller that keeps no company yet.
    pub(super) async fn in_batch(&self, job: &Job, rules: Option<Rules>, alone: bool) -> Option<Job> {
        let Job::Arrived(first) = job else { return None };
        let lane = first.message.lane;
        let alike = |other: &Arrival| match (self.plan_arrival(other), rules) {
            (Plan::Batch(others), Some(rules)) => others.route == rules.route,
            (Plan::Land, None) => true,
            (Plan::Call(_) | Plan::Batch(_), None) => other.message.lane == lane,
            _ => false,
        };
        let limit = rules.and_then(|rules| rules.batch_size).unwrap_or(MOST_LANDED);
        let others = self.board.gather(lane, limit - 1, alike);
        let all: Vec<&Arrival> = std::iter::once(first).chain(&others).map(|each| &**each).collect();

        // Halves run in order, and a failure that is stored holds its key, so each key keeps its order.
        let (mut parts, mut patience) = (vec![&all[..]], Patience::new());
        while let Some(part) = parts.pop() {
            let ours: Vec<_> = part.iter().copied().filter(|each| !each.receipt.is_withdrawn()).collect();
            let Some(next) = ours.first() else { continue };
            if part.len() < all.len() && self.board.keeps_back(&next.message) {
                self.context.stop.run_until_cancelled(tokio::time::sleep(PROBE_INTERVAL)).await;
            }
            let _company = if alone { Some(self.context.company.read().await) } else { None };
            match self.run_part(&ours, rules).await {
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
        self.board.finish(Some(lane), None)
    }

    /// Returns whether the part is dealt with. If not, it has failed, and is to be split.
    async fn run_part(&self, part: &[&Arrival], rules: Option<Rules>) -> Result<bool> {
        let (Err(failed), Some(rules)) = (self.commit_part(part, rules).await?, rules) else {
            return Ok(true);
        };
        let [guilty] = part else { return self.blame(failed).await.map(|_| false) };
        let verdict = self.judge(&guilty.message, (0, 0), &rules, failed).await?;
        self.settle_arrival(guilty, &verdict).await?;
        guilty.receipt.done(false);
        Ok(true)
    }

    async fn commit_part(&self, part: &[&Arrival], rules: Option<Rules>) -> Result<Result<(), Failed>> {
        let access = rules.map_or(Access::Worker, |rules| Access::Handler(rules.timeout));
        let mut connection = self.context.store.connect(access).await?;
        let mut tx = connection.begin().await?;
        let marked =
            tx.mark_all(&Vec::from_iter(part.iter().map(|each| (each.stream, &*each.message)))).await?;
        let new = || part.iter().zip(&marked).filter(|(_, new)| **new).map(|(each, _)| &each.message);
        let behind = Standing::default();
        let waiting = |messages: Vec<_>| {
            Vec::from_iter(messages.into_iter().map(|message| (Arc::as_ref(message), &behind)))
        };

        let Some(rules) = rules else {
            tx.enqueue(self.queue, &waiting(new().collect())).await?;
            tx.commit().await?;
            self.wake();
            self.report(part, &marked, true);
            return Ok(Ok(()));
        };
        // In a statement of its own: a mark that we waited for may have come with a hold.
        let (xid, held) = tx.held_among(self.queue, new().map(|message| message.lane)).await?;
        let (held, free): (Vec<_>, Vec<_>) = new().partition(|message| held.contains(&message.lane));
        let free: Vec<Arc<Message>> = free.into_iter().cloned().collect();
        let ran = async {
            if let Some(messages) = free.split_first() {
                self.call(messages, 0, &rules, Some(tx.for_handler())).await?;
            }
            // After the handler, so that the holds are locked only briefly.
            tx.enqueue(self.queue, &waiting(held)).await.map_err(commit_failure)?;
            tx.commit_and_chain(xid).await.map_err(commit_failure)
        };
        let ran = ran.await;
        let broken = ran.as_ref().is_err_and(|failed| failed.cut_short) || tx.rollback().await.is_err();
        if ran.is_ok() {
            if !free.is_empty() {
                self.succeeded(free.len());
            }
            if free.len() < new().count() {
                self.wake();
            }
            self.report(part, &marked, false);
        }
        Ok(ran.map_err(|failed| Failed { cut_short: broken, ..failed }))
    }

    fn report(&self, part: &[&Arrival], marked: &[bool], stored: bool) {
        self.context.stats.counts().duplicates.add(marked.iter().filter(|new| !**new).count());
        part.iter().zip(marked).for_each(|(each, new)| each.receipt.done(stored && *new));
    }
}
