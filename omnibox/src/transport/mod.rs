//! The broker, as the relay and the inbox see it.

mod assignment;
mod guarded;
#[cfg(feature = "kafka")]
pub mod kafka;
mod load;
mod local;
mod publisher;
mod source;

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

pub(crate) use assignment::{Assignment, InUse};
pub(crate) use guarded::{Guarded, PUBLISH_CONCURRENCY, PUBLISH_TIMEOUT};
pub(crate) use load::Load;
pub(crate) use local::Loopback;
use parking_lot::Mutex;
pub use publisher::Publisher;
pub use source::{Records, Source};
use tokio::sync::{Notify, mpsc, oneshot};

use crate::{
    Error, HandlerError, HandlerResult, Result,
    message::{Lane, Origin, Record},
    observe::Health,
};

/// What carries records: a `Kafka`, the log itself, or a [`Publisher`] or [`Source`] of your own.
#[derive(Clone)]
pub struct Transport(pub(crate) Arc<dyn Broker>);

impl Transport {
    /// No broker: groups read the service's own log, each with a cursor of its own. They need no relay.
    pub fn local() -> Self {
        Self(Arc::new(local::Local))
    }

    /// For relays only.
    pub fn from_publisher(publisher: impl Publisher) -> Self {
        Self(Arc::new(Guarded::new(Arc::new(publisher), PUBLISH_TIMEOUT, PUBLISH_CONCURRENCY)))
    }

    /// For groups only.
    pub fn from_source(source: impl Source) -> Self {
        Self(Arc::new(source::Subscriber(Arc::new(source))))
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self.0.nature(), Nature::Local)
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

/// What a transport can do.
pub(crate) enum Nature {
    /// Both send and deliver.
    Broker,
    Publisher(Arc<dyn Publisher>),
    Source,
    Local,
}

const CANNOT_SEND: &str = "this transport cannot send";

/// What a transport cannot do, by its [`Nature`], it leaves to the defaults.
#[async_trait::async_trait]
pub(crate) trait Broker: Send + Sync {
    fn nature(&self) -> Nature {
        Nature::Broker
    }

    /// Its name under OpenTelemetry's conventions.
    fn system(&self) -> &'static str {
        crate::observe::spans::OWN_SYSTEM
    }

    /// What is wrong with the settings, for a service that consumes these topics. Asks nothing of the broker.
    fn mistakes(&self, _topics: &[String]) -> Vec<String> {
        Vec::new()
    }

    /// Opens the way for a stream of records, whose results go to `reports`.
    fn sink(&self, _reports: Arc<Reports>) -> Result<Box<dyn Sink>> {
        Err(Error::setup(CANNOT_SEND))
    }

    /// Sends a record with no other in its batch, so that a permanent failure is its own.
    async fn send_alone(&self, _record: &Record) -> HandlerResult {
        Err(HandlerError::permanent(CANNOT_SEND))
    }

    /// Joins a consumer group.
    fn subscribe(&self, _membership: Membership<'_>) -> Result<Subscription> {
        Err(Error::setup("this transport cannot deliver"))
    }

    /// When the oldest record that the topic can still deliver was sent, in milliseconds since 1970.
    async fn oldest_record(&self, _topic: &str) -> Result<Option<i64>> {
        Ok(None)
    }

    /// The topic's partitions as this group sees them; none if it is missing. `None` if the transport has no offsets.
    async fn partitions(
        &self,
        _group: &str,
        _topic: &str,
        _since: Option<i64>,
    ) -> Result<Option<Vec<Extent>>> {
        Ok(None)
    }
}

/// The offsets that a partition has.
pub(crate) struct Extent {
    pub number: i32,
    pub low: i64,
    /// After its last record.
    pub high: i64,
    /// Of the first record that was sent at the time asked about or later; `high` if there is none.
    pub first_since: i64,
    pub committed: Option<i64>,
}

/// What a group joins with.
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub(crate) struct Membership<'a> {
    pub group: &'a str,
    pub topics: &'a [String],
    /// A revoked partition is kept until it is out of use, or for this long at most.
    pub handover: Duration,
    pub questions: mpsc::Sender<Question>,
    pub health: &'a Health,
}

/// Tells the inbox where the broker has partitions that have been assigned, and asks where the database has them. It
/// answers once the database does.
pub(crate) type Question = (Bookmarks, oneshot::Sender<Bookmarks>);

/// The next offset, by topic and partition. A negative one is the beginning.
pub(crate) type Bookmarks = HashMap<(String, i32), i64>;

/// Records of one key, in order, each with its ticket.
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub(crate) struct Run<'a> {
    pub lane: Lane,
    pub records: Vec<(usize, &'a Record)>,
}

/// Sends records without waiting for each. Dropping it drops those that have not left.
#[async_trait::async_trait]
pub(crate) trait Sink: Send + Sync {
    /// Exactly one report comes for each ticket. Records in flight together may be stored in any order.
    fn send(&self, records: &mut dyn Iterator<Item = (usize, &Record)>);

    /// How much of runs it could take now.
    fn room_for_runs(&self) -> Load {
        Load::default()
    }

    /// Takes the start of each run, and says how much that is. No record is stored unless all before it are.
    ///
    /// They are reported in order. Or else the first alone is, as failed: that is no verdict on any of them, and
    /// there is then no room for runs until it has been sent by itself.
    fn send_runs(&self, _runs: &[Run<'_>]) -> Vec<usize> {
        Vec::new()
    }

    /// Whether the broker answers a question about a topic, with any answer: if it does, a failure is a topic's or a record's.
    async fn is_reachable(&self, _topic: &str) -> bool {
        true
    }

    /// In a shutdown, whether all that can still be acknowledged has been. `None` leaves that to a deadline.
    fn is_flushed(&self) -> Option<bool> {
        None
    }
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
