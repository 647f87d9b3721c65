//! When to read the log next. Nothing tells of a commit, but a publish in this process tells that one is near.

use std::time::{Duration, Instant};

/// The pause after a read that found events. It doubles while none come, up to the second.
const BUSY_POLL: Duration = Duration::from_millis(1);
const IDLE_POLL: Duration = Duration::from_millis(250);
/// From this pause on, the log is glanced at before it is read.
const LULL: Duration = Duration::from_millis(32);
const QUICKEST_COMMIT: Duration = Duration::from_micros(50);

pub(super) struct Pace {
    pause: Duration,
    /// How long after a publish about four reads in five find its event.
    commit_takes: Duration,
    /// The read in hand was timed by that.
    guessed: bool,
    found_at: Instant,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self { pause: BUSY_POLL, commit_takes: BUSY_POLL, guessed: false, found_at: Instant::now() }
    }

    pub(super) fn is_lull(&self) -> bool {
        self.pause >= LULL
    }

    /// Takes whether a read has found events.
    pub(super) fn note(&mut self, found: bool) {
        if std::mem::take(&mut self.guessed) {
            let better = self.commit_takes.mul_f64(if found { 0.95 } else { 1.25 });
            self.commit_takes = better.clamp(QUICKEST_COMMIT, BUSY_POLL);
        }
        if found {
            (self.pause, self.found_at) = (BUSY_POLL, Instant::now());
        } else {
            self.pause = IDLE_POLL.min(self.pause * 2);
        }
    }

    pub(super) async fn wait(&mut self, published: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = published => sleep_finely(self.after_publish()).await,
            () = sleep_finely(self.pause) => {}
        }
    }

    /// A busy service's events gather for a while, so that reading them leaves the database to its writers.
    fn after_publish(&mut self) -> Duration {
        let rest = BUSY_POLL.saturating_sub(self.found_at.elapsed());
        (self.pause, self.guessed) = (self.commit_takes / 4, rest <= self.commit_takes);
        self.commit_takes.max(rest)
    }
}

/// Tokio's timer is up to two milliseconds late, which is many times a quick commit.
async fn sleep_finely(length: Duration) {
    if length >= BUSY_POLL {
        return tokio::time::sleep(length).await;
    }
    // The host may have no thread to spare.
    let _ = tokio::time::timeout(BUSY_POLL, tokio::task::spawn_blocking(move || std::thread::sleep(length)))
        .await;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a hundred publishes that are far apart, how many are found at the first look, and how long that waits at last.
    fn learn(pace: &mut Pace, commit: Duration) -> (usize, Duration) {
        let mut first_look = || {
            pace.found_at -= BUSY_POLL;
            let found = pace.after_publish() >= commit;
            pace.note(found);
            found
        };
        ((0..100).filter(|_| first_look()).count(), pace.commit_takes)
    }

    #[test]
    fn the_first_look_follows_how_long_commits_take() {
        let mut pace = Pace::new();
        for commit in [200, 700, 100].map(Duration::from_micros) {
            let (found, waits) = learn(&mut pace, commit);
            assert!(found >= 75 && (commit * 9 / 10..commit * 13 / 10).contains(&waits), "{found} {waits:?}");
        }
        assert_eq!(learn(&mut pace, IDLE_POLL), (0, BUSY_POLL));
    }
}
