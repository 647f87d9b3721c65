//! Lets batches fill. Left to themselves, idle workers would each take a few arrivals, and pay for a transaction.

use std::time::{Duration, Instant};

use tokio::sync::{Mutex, MutexGuard};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::board::Board;

/// How long a batch waits to fill while another is running. With none running it does not wait.
const LINGER: Duration = Duration::from_millis(10);
const POLL: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(super) struct Forming {
    turn: Mutex<()>,
    running: TaskTracker,
}

/// The right to form the next batch.
pub(super) struct Turn<'a> {
    forming: &'a Forming,
    _guard: MutexGuard<'a, ()>,
}

impl Forming {
    pub(super) fn try_turn(&self) -> Option<Turn<'_>> {
        Some(Turn { forming: self, _guard: self.turn.try_lock().ok()? })
    }

    pub(super) async fn turn(&self) -> Turn<'_> {
        Turn { forming: self, _guard: self.turn.lock().await }
    }
}

impl Turn<'_> {
    pub(super) async fn linger(&self, board: &Board, size: usize) {
        let began = Instant::now();
        while !self.forming.running.is_empty() && !board.has_enough_for(size) && began.elapsed() < LINGER {
            tokio::time::sleep(POLL).await;
        }
    }

    /// The batch counts as running for as long as this is kept.
    pub(super) fn end(self) -> TaskTrackerToken {
        self.forming.running.token()
    }
}
