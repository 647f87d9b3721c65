//! Consuming records from anything.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt as _, stream::BoxStream};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::Instrument as _;

use super::{Broker, Delivery, Membership, Nature, Subscription, assignment::Acknowledging};
use crate::{HandlerError, HandlerResult, Record, Result, retry::Backoff, schema::names};

const ACKNOWLEDGE_DEADLINE: Duration = Duration::from_secs(30);
const BATCH: usize = 500;
/// Where a record is stored whose topic no handler could name.
const INVALID_TOPIC: &str = "omnibox.invalid-topic";

/// What a [`Source`] delivers: records, each with the receipt that acknowledges it.
pub type Records<R> = BoxStream<'static, HandlerResult<(Record, R)>>;

/// Feeds a group from a queue of your own. Implement it under [`async_trait`](crate::async_trait).
///
/// Deliver each key's records in order, and to one replica at a time. Give each an [id](Record::with_id) that is
/// the same on every delivery: one without is handled each time that it comes.
///
/// The trap is a cumulative acknowledgement. Keys run side by side, so a receipt says nothing of earlier records.
#[async_trait::async_trait]
pub trait Source: Send + Sync + 'static {
    /// What acknowledges one record. Dropping it must not.
    type Receipt: Send + 'static;

    /// Opens a stream that starts with what the group has not acknowledged. If this or the stream fails, or the
    /// stream ends, it is called again after a pause.
    async fn subscribe(&self, group: &str, topics: &[String]) -> HandlerResult<Records<Self::Receipt>>;

    /// Says that these records are handled or stored. A failure is logged; if they come again, their ids tell.
    async fn acknowledge(&self, receipts: Vec<Self::Receipt>) -> HandlerResult;
}

pub(super) struct Subscriber<S>(pub Arc<S>);

impl<S: Source> Broker for Subscriber<S> {
    fn nature(&self) -> Nature {
        Nature::Source
    }

    fn subscribe(&self, Membership { group, topics, joined, .. }: Membership<'_>) -> Result<Subscription> {
        let ((sender, deliveries), (leaving, left)) = (mpsc::channel(1), oneshot::channel::<()>());
        let (done, finished) = mpsc::unbounded_channel();
        let topics_in_use = Acknowledging::new(move |offset| _ = done.send(offset));
        let member = Member { source: self.0.clone(), joined, receipts: Mutex::default() };
        let (group, topics) = (group.to_owned(), topics.to_vec());
        let run = async move {
            let _leaving = leaving;
            tokio::select! {
                never = member.receive(&group, &topics, topics_in_use, &sender) => never,
                () = member.acknowledge(finished, &sender) => {}
            }
        };
        tokio::spawn(run.in_current_span());
        Ok(Subscription { deliveries, left })
    }
}

struct Member<S: Source> {
    source: Arc<S>,
    joined: Arc<AtomicBool>,
    /// By offset.
    receipts: Mutex<HashMap<i64, S::Receipt>>,
}

impl<S: Source> Member<S> {
    async fn receive(
        &self,
        group: &str,
        topics: &[String],
        mut in_use: Acknowledging,
        inbox: &mpsc::Sender<Vec<Delivery>>,
    ) -> ! {
        // A record without an id is known by its offset, so no two members may count alike.
        let mut offset = (uuid::Uuid::new_v4().as_u64_pair().1 << 2 >> 2) as i64;
        let (mut backoff, never) = (Backoff::new(), CancellationToken::new());
        loop {
            let read = async {
                let mut batches = self.source.subscribe(group, topics).await?.ready_chunks(BATCH);
                self.joined.store(true, Relaxed);
                while let Some(batch) = batches.next().await {
                    let mut deliveries = Vec::new();
                    let whole = batch.into_iter().try_for_each(|received| {
                        let (record, receipt) = received?;
                        offset += 1;
                        self.receipts.lock().insert(offset, receipt);
                        deliveries.push(in_use.delivery(with_storable_topic(record), offset));
                        Ok::<_, HandlerError>(())
                    });
                    let _ = inbox.send(deliveries).await;
                    whole?;
                    backoff = Backoff::new();
                }
                Ok::<_, HandlerError>(())
            };
            if let Err(error) = read.await {
                self.joined.store(false, Relaxed);
                tracing::warn!(%error, "the source failed; will subscribe again");
            }
            backoff.pause(&never).await;
        }
    }

    /// Ends once the inbox has closed its end, and all that it finished has been acknowledged.
    async fn acknowledge(
        &self,
        mut finished: mpsc::UnboundedReceiver<i64>,
        inbox: &mpsc::Sender<Vec<Delivery>>,
    ) {
        let mut offsets = Vec::new();
        loop {
            tokio::select! {
                biased;
                1.. = finished.recv_many(&mut offsets, BATCH) => {}
                () = inbox.closed() => return,
            }
            let receipts =
                offsets.drain(..).filter_map(|offset| self.receipts.lock().remove(&offset)).collect();
            let answer = tokio::time::timeout(ACKNOWLEDGE_DEADLINE, self.source.acknowledge(receipts)).await;
            if let Err(error) = answer.map_err(HandlerError::from).flatten() {
                tracing::warn!(%error, "could not acknowledge records; they may come again as duplicates");
            }
        }
    }
}

fn with_storable_topic(record: Record) -> Record {
    if names::check_topic(&record.topic).is_ok() {
        return record;
    }
    let topic = record.topic.clone();
    Record { topic: INVALID_TOPIC.into(), ..record }.with_header("original_topic", &*topic)
}
