//! Stops calling what keeps failing.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Next, Step, Work};
use crate::{HandlerError, HandlerResult, Outcome};

/// A [`Step`] that rests a handler, or a relay's topic, after it has failed several times in a row.
///
/// While it rests, its messages fail as transient without a call, so they spend no attempts. After each rest one
/// call is let through, and a success ends it. Permanent failures are the message's own, and do not count. Each
/// process keeps its own count.
#[derive(Debug)]
pub struct CircuitBreaker {
    threshold: u32,
    rest: Duration,
    /// For whatever has failed since its last success: how often in a row, and when it last failed or was tried.
    failing: Mutex<HashMap<String, (u32, Instant)>>,
}

impl CircuitBreaker {
    /// Rests for `rest` after this many failures in a row.
    pub fn new(failures: u32, rest: Duration) -> Self {
        Self { threshold: failures, rest, failing: Mutex::default() }
    }

    fn admits(&self, name: &str) -> bool {
        match self.failing.lock().get_mut(name) {
            Some((failures, _)) if *failures < self.threshold => true,
            Some((_, since)) if since.elapsed() < self.rest => false,
            Some((_, since)) => {
                *since = Instant::now();
                true
            }
            None => true,
        }
    }
}

/// Five failures, and a minute's rest.
impl Default for CircuitBreaker {
    fn default() -> Self {
        Self::new(5, Duration::from_mins(1))
    }
}

#[async_trait::async_trait]
impl Step for CircuitBreaker {
    async fn around(&self, work: &Work<'_>, next: Next<'_>) -> HandlerResult {
        if !self.admits(work.name()) {
            return Err(HandlerError::transient("the circuit breaker is open"));
        }
        let result = next.run().await;
        let mut failing = self.failing.lock();
        match Outcome::of(&result) {
            Outcome::Done => drop(failing.remove(work.name())),
            // A batch fails again at each split, for one message's fault.
            _ if work.records().len() > 1 => {}
            Outcome::Failed | Outcome::Transient => {
                let failures =
                    failing.get(work.name()).map_or(0, |(failures, _)| *failures).saturating_add(1);
                failing.insert(work.name().into(), (failures, Instant::now()));
            }
            _ => {}
        }
        result
    }
}
