//! The broker, as the relay and the inbox see it.

mod assignment;
mod guarded;
#[cfg(feature = "kafka")]
pub mod kafka;
mod load;
mod local;
mod publisher;
mod source;
mod topics;

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

#[cfg(feature = "kafka")]
pub(crate) use assignment::Reached;
pub(crate) use assignment::{Assignment, InUse};
pub(crate) use guarded::{Guarded, PUBLISH_CONCURRENCY, PUBLISH_TIMEOUT};
pub(crate) use load::Load;
pub(crate) use local::Loopback;
use parking_lot::Mutex;
pub use publisher::Publisher;
pub use source::{Records, Source};
use tokio::sync::{Notify, mpsc, oneshot};
pub(crate) use topics::{AssignedTopic, Extent, TopicFacts, TopicOffsets, TopicSettings};

use crate::{
    Error, HandlerError, HandlerResult, Result, Topic,
    message::{Barrier, Lane, Layout, Note, Origin, Position, Record},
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

    /// The layout that a topic would begin with now. `None` if it is missing or forbidden.
    async fn layout(&self, _topic: &str) -> Result<Option<Layout>> {
        Ok(None)
    }

    /// Where a record with a key and a layout goes.
    fn partition(&self, _record: &Record) -> Option<i32> {
        None
    }

    /// Where each partition of that layout ends.
    async fn ends(&self, _layout: &Layout) -> Result<Vec<i64>> {
        Err(Error::setup(CANNOT_SEND))
    }

    /// Joins a consumer group.
    fn subscribe(&self, _membership: Membership<'_>) -> Result<Subscription> {
        Err(Error::setup("this transport cannot deliver"))
    }

    /// When the oldest record that the topic can still deliver was sent, in milliseconds since 1970.
    async fn oldest_record(&self, _group: &str, _topic: &str) -> Result<Option<i64>> {
        Ok(None)
    }

    /// The topic's offsets as this group sees them. `None` if the transport has none.
    async fn offsets(&self, _group: &str, _topic: &str, _since: Option<i64>) -> Result<Option<TopicOffsets>> {
        Ok(None)
    }

    /// `None` if the transport has no topics to set up.
    async fn describe_topic(&self, _topic: &str) -> Result<Option<TopicFacts>> {
        Ok(None)
    }

    /// Returns whether the topic was missing, or else why the broker refuses to create it.
    async fn create_topic(&self, _topic: &Topic) -> Result<Result<bool, String>> {
        Ok(Ok(false))
    }
}

/// What a group joins with.
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub(crate) struct Membership<'a> {
    pub group: &'a str,
    pub topics: &'a [String],
    /// A revoked partition is kept until it is out of use, or for this long at most.
    pub handover: Duration,
    pub questions: mpsc::Sender<Question>,
    /// To be set for as long as the member is in its group.
    pub joined: Arc<AtomicBool>,
    pub health: &'a Health,
}

/// Asks the inbox where partitions of these topics start. It answers once the database does.
pub(crate) type Question = (Vec<AssignedTopic>, oneshot::Sender<Bookmarks>);

/// By topic and partition.
pub(crate) type Bookmarks = HashMap<(String, i32), (Position, Note)>;

/// Records of one key, in order, each with its ticket.
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub(crate) struct KeyBatch<'a> {
    pub lane: Lane,
    pub records: Vec<(usize, &'a Record)>,
}

/// Sends records without waiting for each. Dropping it drops those that have not left.
#[async_trait::async_trait]
pub(crate) trait Sink: Send + Sync {
    /// Exactly one report comes for each ticket. Records in flight together may be stored in any order.
    fn send(&self, records: &mut dyn Iterator<Item = (usize, &Record)>);

    /// How much of this topic's key batches it could take now.
    fn room_for_key_batches(&self, _topic: &str) -> Load {
        Load::default()
    }

    /// Takes the start of each key batch, and says how much that is. No record is stored unless all before it are.
    ///
    /// They are reported in order. Or else the first alone is, as failed: that is no verdict on any of them, and
    /// there is then no room for such a key batch until it has been sent by itself.
    fn send_key_batches(&self, _runs: &[KeyBatch<'_>]) -> Vec<usize> {
        Vec::new()
    }

    /// Whether the broker answers a question about a topic, with any answer: if it does, a failure is a topic's or a record's.
    async fn is_reachable(&self, _topic: &str) -> bool {
        true
    }

    /// Reports this topic's failures that it has kept back in case they are an outage.
    fn report_failures(&self, _topic: &Arc<str>) {}

    /// In a shutdown, whether all that can still be acknowledged has been. `None` leaves that to a deadline.
    fn is_flushed(&self) -> Option<bool> {
        None
    }
}

/// What has become of a record that was sent.
pub(crate) struct Report {
    pub ticket: usize,
    pub result: HandlerResult,
    /// It has failed for the batch that it was in, and would go in a smaller one now.
    pub resend: bool,
    /// It has failed, and the broker may store it all the same, even after a later one.
    pub doubtful: bool,
}

/// Gathered so that the relay takes many at a time.
#[derive(Default)]
pub(crate) struct Reports {
    arrived: Mutex<Vec<Report>>,
    any: Notify,
}

impl Reports {
    pub(crate) fn push(&self, ticket: usize, result: HandlerResult) {
        self.add(Report { ticket, result, resend: false, doubtful: false });
    }

    pub(crate) fn add(&self, report: Report) {
        let mut arrived = self.arrived.lock();
        arrived.push(report);
        if arrived.len() == 1 {
            self.any.notify_one();
        }
    }

    pub(crate) async fn take(&self) -> Vec<Report> {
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
    /// `None` says that no record is still to come below the origin's offset: what lies between has expired, or is of
    /// a transaction's markers and aborted records.
    pub record: Option<Record>,
    pub origin: Origin,
    pub leader_epoch: Option<i32>,
    pub assignment: Arc<Assignment>,
    /// The lowest offset that the partition still has. Given where offsets may have been skipped.
    pub log_start: Option<i64>,
    /// The partition delivers no more until its assignment has been told that the group has come so far.
    pub waits_for: Option<Barrier>,
}
