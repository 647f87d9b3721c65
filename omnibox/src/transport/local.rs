//! No broker: a group reads the log itself, through a relay of its own that only its replicas can lead.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::{
    Broker, Delivery, KeyBatch, Load, Membership, Nature, Reports, Sink, Subscription,
    assignment::Acknowledging,
};
use crate::{Record, Result};

/// What a user chooses. Each generation of each group then gets a [`Loopback`].
pub(super) struct Local;

impl Broker for Local {
    fn nature(&self) -> Nature {
        Nature::Local
    }
}

/// Joins a group's relay to its inbox. A record counts as sent once it is handled or stored.
pub(crate) struct Loopback {
    inbox: mpsc::Sender<Vec<Delivery>>,
    deliveries: Mutex<Option<mpsc::Receiver<Vec<Delivery>>>>,
}

impl Loopback {
    pub(crate) fn new() -> Self {
        // The relay's window is the bound.
        let (sender, receiver) = mpsc::channel(Semaphore::MAX_PERMITS);
        Self { inbox: sender, deliveries: Mutex::new(Some(receiver)) }
    }
}

impl Broker for Loopback {
    fn nature(&self) -> Nature {
        Nature::Local
    }

    fn sink(&self, reports: Arc<Reports>) -> Result<Box<dyn Sink>> {
        let topics = Acknowledging::new(move |ticket| reports.push(ticket as usize, Ok(())));
        Ok(Box::new(Term { inbox: self.inbox.clone(), topics: Mutex::new(topics) }))
    }

    fn subscribe(&self, _: Membership<'_>) -> Result<Subscription> {
        let deliveries =
            self.deliveries.lock().take().ok_or_else(|| crate::Error::setup("subscribed twice"))?;
        Ok(Subscription { deliveries, left: oneshot::channel().1 })
    }
}

/// One term as leader. When it ends, what has not begun to run is withdrawn.
struct Term {
    inbox: mpsc::Sender<Vec<Delivery>>,
    topics: Mutex<Acknowledging>,
}

impl Sink for Term {
    fn send(&self, records: &mut dyn Iterator<Item = (usize, &Record)>) {
        let mut topics = self.topics.lock();
        let batch = records.map(|(ticket, record)| topics.delivery(record.clone(), ticket as i64)).collect();
        // Refused only by an inbox that has stopped. The next leader reads them again.
        let _ = self.inbox.try_send(batch);
    }

    fn room_for_key_batches(&self, _: &str) -> Load {
        Load { records: usize::MAX, bytes: usize::MAX }
    }

    /// The inbox keeps a key's order by itself.
    fn send_key_batches(&self, key_batches: &[KeyBatch<'_>]) -> Vec<usize> {
        self.send(&mut key_batches.iter().flat_map(|batch| batch.records.iter().copied()));
        key_batches.iter().map(|batch| batch.records.len()).collect()
    }

    fn is_flushed(&self) -> Option<bool> {
        Some(!self.topics.lock().is_in_use())
    }
}
