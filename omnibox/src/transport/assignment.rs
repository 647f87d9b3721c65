//! One partition, from the moment it is ours until it is handed over.

use std::{sync::Arc, time::Instant};

use parking_lot::{Condvar, Mutex};
use tokio_util::sync::CancellationToken;

pub(crate) struct Assignment {
    pub topic: Arc<str>,
    pub revoked: CancellationToken,
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    in_use: bool,
    /// The offset to commit, if it has moved since it was last taken.
    to_commit: Option<i64>,
}

impl Assignment {
    pub(crate) fn new(topic: Arc<str>) -> Arc<Self> {
        Arc::new(Self {
            topic,
            revoked: CancellationToken::new(),
            state: Mutex::default(),
            released: Condvar::new(),
        })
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

    pub(crate) fn take_commit(&self) -> Option<i64> {
        self.state.lock().to_commit.take()
    }

    /// Blocks until the handlers that are running on it have finished.
    pub(crate) fn wait_released(&self, deadline: Instant) {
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
