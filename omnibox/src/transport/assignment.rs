//! One partition, from the moment it is ours until it is handed over.

use std::{collections::HashMap, sync::Arc};

use parking_lot::{Condvar, Mutex};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Delivery;
use crate::message::{Barrier, Origin, Record};

type Acknowledge = Arc<dyn Fn(i64) + Send + Sync>;

/// How far the group is known to have come in each partition of a topic.
#[derive(Default)]
pub(crate) struct Reached {
    offsets: Mutex<HashMap<i32, i64>>,
    /// Partitions that wait take turns to ask.
    pub turn: tokio::sync::Mutex<()>,
}

impl Reached {
    pub(crate) fn note(&self, partition: i32, offset: i64) {
        let mut all = self.offsets.lock();
        let known = all.entry(partition).or_default();
        *known = offset.max(*known);
    }

    pub(crate) fn has(&self, Barrier { partition, offset }: Barrier) -> bool {
        self.offsets.lock().get(&partition).copied().unwrap_or(0) >= offset
    }
}

pub(crate) struct Assignment {
    pub topic: Arc<str>,
    pub topic_id: Option<Uuid>,
    pub revoked: CancellationToken,
    pub reached: Arc<Reached>,
    state: Mutex<State>,
    released: Condvar,
    /// Told the offset of each record that is handled or stored, where the transport has no offsets to commit.
    acknowledge: Option<Acknowledge>,
}

#[derive(Default)]
struct State {
    in_use: bool,
    /// The offset to commit, if it has moved since it was last taken.
    to_commit: Option<i64>,
}

impl Assignment {
    pub(super) fn new(
        topic: Arc<str>,
        topic_id: Option<Uuid>,
        reached: Arc<Reached>,
        acknowledge: Option<Acknowledge>,
    ) -> Arc<Self> {
        let (revoked, state, released) = Default::default();
        Arc::new(Self { topic, topic_id, revoked, reached, state, released, acknowledge })
    }

    /// Says, once, that this record has been handled or stored.
    pub(crate) fn finished(&self, offset: i64) {
        if let Some(acknowledge) = &self.acknowledge {
            acknowledge(offset);
        }
    }

    /// `None` if it has been revoked already.
    pub(crate) fn begin_use(self: &Arc<Self>) -> Option<InUse> {
        let mut state = self.state.lock();
        state.in_use = !self.revoked.is_cancelled();
        state.in_use.then(|| InUse(self.clone()))
    }

    /// Says that every record below this offset has been handled or stored.
    pub(crate) fn commit(&self, next_offset: i64) {
        self.state.lock().to_commit = Some(next_offset);
    }

    #[cfg(feature = "kafka")]
    pub(crate) fn take_commit(&self) -> Option<i64> {
        self.state.lock().to_commit.take()
    }

    /// Blocks until the handlers that are running on it have finished.
    #[cfg(feature = "kafka")]
    pub(crate) fn wait_released(&self, deadline: std::time::Instant) {
        self.released.wait_while_until(&mut self.state.lock(), |state| state.in_use, deadline);
    }
}

/// Keeps a partition from being handed over.
pub(crate) struct InUse(Arc<Assignment>);

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.state.lock().in_use = false;
        self.0.released.notify_all();
    }
}

/// The topics of a transport that acknowledges record by record, each as one partition. Dropping it revokes them.
pub(super) struct Acknowledging {
    acknowledge: Acknowledge,
    topics: HashMap<Arc<str>, Arc<Assignment>>,
}

impl Acknowledging {
    pub(super) fn new(acknowledge: impl Fn(i64) + Send + Sync + 'static) -> Self {
        Self { acknowledge: Arc::new(acknowledge), topics: HashMap::new() }
    }

    pub(super) fn delivery(&mut self, record: Record, offset: i64) -> Delivery {
        let assign = |topic: &Arc<str>| {
            Assignment::new(topic.clone(), None, Arc::default(), Some(self.acknowledge.clone()))
        };
        let assignment = self.topics.entry(record.topic.clone()).or_insert_with_key(assign).clone();
        let origin = Origin { partition: 0, offset, timestamp: Some(chrono::Utc::now().timestamp_millis()) };
        Delivery {
            record: Some(record),
            origin,
            leader_epoch: None,
            assignment,
            log_start: None,
            waits_for: None,
        }
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.topics.values().any(|assignment| assignment.state.lock().in_use)
    }
}

impl Drop for Acknowledging {
    fn drop(&mut self) {
        self.topics.values().for_each(|assignment| assignment.revoked.cancel());
    }
}
