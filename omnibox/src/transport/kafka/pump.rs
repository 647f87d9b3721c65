//! Carries a consumer's records to the inbox in batches, and keeps it in its group while the inbox is full.

use std::{
    pin::pin,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use rdkafka::{consumer::Consumer as _, error::KafkaError};
use tokio::sync::mpsc::{self, error::TrySendError};

use super::consumer::Consumer;
use crate::transport::Delivery;

const POLL: Duration = Duration::from_millis(100);
const BATCH_RECORDS: usize = 500;
const BATCH_BYTES: usize = 1 << 20;
/// Pausing throws away what was prefetched, so an inbox that is merely busy is waited for.
const PAUSE_AFTER: Duration = Duration::from_secs(1);
/// How often partitions are looked at for having moved on with no record.
const PASS_INTERVAL: Duration = Duration::from_millis(500);

/// Why a consumer is of no more use.
#[derive(Debug, thiserror::Error)]
pub(super) enum Rejoin {
    #[error(transparent)]
    Failed(#[from] KafkaError),
    #[error("topic {0:?} is no longer the one that it was reading")]
    Replaced(String),
}

/// Blocks until one of the inbox's channels is ready, or for one poll's time. It needs no runtime, which may be stalled.
pub(super) fn wait_a_little<T>(channel: impl Future<Output = T>) -> Poll<T> {
    let ((parker, unparker), mut channel) = (parking::pair(), pin!(channel));
    let waker = unparker.into();
    let mut poll = || channel.as_mut().poll(&mut Context::from_waker(&waker));
    match poll() {
        Poll::Pending if parker.park_timeout(POLL) => poll(),
        polled => polled,
    }
}

/// Feeds the inbox until it closes its end.
pub(super) fn pump(consumer: &Consumer, inbox: &mpsc::Sender<Vec<Delivery>>) -> Result<(), Rejoin> {
    let mut batch = Vec::new();
    let mut full_since = None::<Instant>;
    let (mut paused, mut passed_at) = (false, Instant::now());
    while !inbox.is_closed() {
        consumer.context().tend(consumer);
        match full_since {
            None if passed_at.elapsed() > PASS_INTERVAL => {
                let mut assigned = consumer.context().assigned.lock();
                batch = assigned.released(consumer)?;
                batch.extend(assigned.passed(consumer)?);
                passed_at = Instant::now();
            }
            None => fill(consumer, &mut batch)?,
            Some(since) if since.elapsed() < PAUSE_AFTER => _ = wait_a_little(inbox.reserve()),
            Some(_) => {
                // Polling keeps us in the group. Pausing again covers partitions assigned meanwhile.
                consumer.pause(&consumer.assignment()?)?;
                paused = true;
                poll(consumer, POLL, &mut batch)?;
            }
        }
        if batch.is_empty() {
            continue;
        }
        if let Err(TrySendError::Full(refused)) = inbox.try_send(std::mem::take(&mut batch)) {
            batch = refused;
            full_since.get_or_insert_with(Instant::now);
        } else {
            full_since = None;
            if std::mem::take(&mut paused) {
                consumer.resume(&consumer.assignment()?)?;
            }
        }
    }
    Ok(())
}

/// Waits for one record, then takes those that are there already.
fn fill(consumer: &Consumer, batch: &mut Vec<Delivery>) -> Result<(), Rejoin> {
    let (mut wait, mut bytes) = (POLL, 0);
    while batch.len() < BATCH_RECORDS && bytes < BATCH_BYTES && poll(consumer, wait, batch)? {
        bytes += batch.last().and_then(|delivery| delivery.record.as_ref()).map_or(0, |record| record.size());
        wait = Duration::ZERO;
    }
    Ok(())
}

/// Returns whether a record came.
fn poll(consumer: &Consumer, wait: Duration, batch: &mut Vec<Delivery>) -> Result<bool, Rejoin> {
    let polled = consumer.poll(wait);
    if let Some(topic) = consumer.context().topic_ids.replaced() {
        return Err(Rejoin::Replaced(topic.into()));
    }
    match polled {
        Some(Ok(message)) => {
            batch.extend(consumer.context().assigned.lock().delivery(consumer, &message)?);
            return Ok(true);
        }
        Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => return Err(error.into()),
        // The context has logged it, and librdkafka tries again by itself.
        Some(Err(error)) => tracing::debug!(%error, "a poll failed"),
        None => {}
    }
    Ok(false)
}
