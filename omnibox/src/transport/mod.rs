//! The broker, as the relay and the inbox see it.

mod assignment;
#[cfg(feature = "kafka")]
mod kafka;

use std::{fmt, sync::Arc, time::Duration};

pub(crate) use assignment::{Assignment, InUse};
#[cfg(feature = "kafka")]
pub use kafka::Kafka;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};

use crate::{
    HandlerResult, Result,
    message::{Origin, Record},
};

/// A broker that carries records. Made from a `Kafka`.
#[derive(Clone)]
pub struct Transport(pub(crate) Arc<dyn Broker>);

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

#[async_trait::async_trait]
pub(crate) trait Broker: Send + Sync {
    /// What is wrong with the settings, for a service that consumes these topics. Asks nothing of the broker.
    fn mistakes(&self, topics: &[String]) -> Vec<String>;

    /// Opens the way for a stream of records, whose results go to `reports`.
    fn sink(&self, reports: Arc<Reports>) -> Result<Box<dyn Sink>>;

    /// Sends a record with no other in its batch, so that a permanent failure is its own.
    async fn send_alone(&self, record: &Record) -> HandlerResult;

    /// Joins a consumer group. A revoked partition is kept until it is out of use, or for `handover` at most.
    fn subscribe(&self, group: &str, topics: &[String], handover: Duration) -> Result<Subscription>;

    /// When the oldest record that the topic can still deliver was sent, in milliseconds since 1970.
    async fn oldest_record(&self, topic: &str) -> Result<Option<i64>>;
}

/// Sends records without waiting for each. Dropping it drops those that have not left.
#[async_trait::async_trait]
pub(crate) trait Sink: Send + Sync {
    /// Exactly one report comes for each ticket. Records in flight together may be stored in any order.
    fn send(&self, records: &mut dyn Iterator<Item = (usize, &Record)>);

    /// Whether the broker answers a question about a topic, with any answer: if it does, a failure is a topic's or a record's.
    async fn is_reachable(&self, topic: &str) -> bool;
}

/// Results of sends, by ticket, gathered so that the relay takes many at a time.
#[derive(Default)]
pub(crate) struct Reports {
    arrived: Mutex<Vec<(usize, HandlerResult)>>,
    any: Notify,
}

impl Reports {
    pub(crate) fn push(&self, ticket: usize, result: HandlerResult) {
        let mut arrived = self.arrived.lock();
        arrived.push((ticket, result));
        if arrived.len() == 1 {
            self.any.notify_one();
        }
    }

    pub(crate) async fn take(&self) -> Vec<(usize, HandlerResult)> {
        self.any.notified().await;
        std::mem::take(&mut *self.arrived.lock())
    }
}

/// A group's membership. Dropping `deliveries` leaves the group, after committing.
pub(crate) struct Subscription {
    pub deliveries: mpsc::Receiver<Vec<Delivery>>,
    /// Ends once the group has been left.
    pub left: oneshot::Receiver<()>,
}

pub(crate) struct Delivery {
    pub record: Record,
    pub origin: Origin,
    pub assignment: Arc<Assignment>,
    /// The lowest offset that the partition still has. Given where offsets may have been skipped.
    pub log_start: Option<i64>,
}
