//! When a failed message runs again, and when it is dead.

mod backoff;

use std::time::Duration;

pub(crate) use backoff::Backoff;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::{
    DecodeError, HandlerError, Outcome,
    outcome::storable,
    store::{StoredOutcome, StoredState},
};

/// Failures on this many keys, with no success between them, are an outage.
pub(crate) const OUTAGE_KEYS: usize = 16;
/// A transient failure backs off no further than this, so that recovery is quick however long the outage.
const MAX_TRANSIENT_DELAY: Duration = Duration::from_secs(15);
const MAX_DELAY: Duration = Duration::from_hours(24 * 365);

/// How often a failing message is tried, and how far apart.
///
/// The delay doubles from the first to the longest, and each is stretched at random by up to its own length.
/// The default is 20 attempts, from half a second to ten minutes apart: more than an hour and a half in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    attempts: u32,
    first_delay: Duration,
    longest_delay: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self::attempts(20)
    }
}

impl Retry {
    /// This many attempts, the first included, at the default delays.
    pub const fn attempts(attempts: u32) -> Self {
        Self { attempts, first_delay: Duration::from_millis(500), longest_delay: Duration::from_mins(10) }
    }

    /// Sets the first delay and the longest.
    pub const fn delays(self, first: Duration, longest: Duration) -> Self {
        Self { first_delay: first, longest_delay: longest, ..self }
    }

    pub(crate) const fn mistake(&self) -> Option<&'static str> {
        let (first, longest) = (self.first_delay.as_nanos(), self.longest_delay.as_nanos());
        if self.attempts == 0 {
            Some("needs at least one attempt")
        } else if self.first_delay.as_millis() == 0 || first > longest || longest > MAX_DELAY.as_nanos() {
            Some("needs retry delays from a millisecond to a year, the first no longer than the longest")
        } else {
            None
        }
    }

    /// Where a message stands once it has failed again, after these attempts and failures.
    pub(crate) fn after(&self, (attempts, failures): (i32, i32), error: &HandlerError) -> StoredOutcome {
        let failures = failures.saturating_add(1);
        let (spent, state) = match error.outcome() {
            Outcome::Transient => (0, StoredState::after(self.transient_delay(failures))),
            Outcome::RetryAfter(delay) => (0, StoredState::after(delay.min(MAX_DELAY))),
            Outcome::Failed if attempts.unsigned_abs() + 1 < self.attempts => {
                (1, StoredState::after(self.delay(attempts + 1, MAX_DELAY)))
            }
            _ => (1, StoredState::Dead),
        };
        let attempts = attempts.saturating_add(spent);
        let text = error.downcast_ref::<DecodeError>().map_or_else(|| error.to_string(), DecodeError::detail);
        StoredOutcome { state, attempts, failures, error: Some(storable(&text)) }
    }

    /// For what is tried until it works, after this many failures.
    pub(crate) fn transient_delay(&self, failures: i32) -> Duration {
        self.delay(failures, MAX_TRANSIENT_DELAY)
    }

    /// After the `nth` failure, from 1.
    fn delay(&self, nth: i32, limit: Duration) -> Duration {
        let longest = self.longest_delay.min(limit);
        // Forty doublings take a millisecond past a year.
        backoff(self.first_delay, longest).take(nth.clamp(1, 40) as usize).last().unwrap_or(longest)
    }
}

pub(crate) fn backoff(first: Duration, longest: Duration) -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(longest)
        .with_jitter()
        .without_max_times()
        .build()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(error: &HandlerError, most: usize) -> (Vec<Duration>, StoredOutcome) {
        let (mut delays, mut outcome) = (Vec::new(), StoredOutcome::default());
        while delays.len() < most {
            outcome = Retry::default().after((outcome.attempts, outcome.failures), error);
            let StoredState::Waiting { delay, .. } = outcome.state else { break };
            delays.push(delay);
        }
        (delays, outcome)
    }

    #[test]
    fn the_default_budget_spans_more_than_an_hour_with_jitter() {
        let (first, outcome) = delays(&"no".into(), usize::MAX);
        assert_eq!((outcome.state, outcome.attempts), (StoredState::Dead, 20));
        assert!(first.iter().sum::<Duration>() > Duration::from_mins(90));
        assert_ne!(first, delays(&"no".into(), usize::MAX).0);
    }

    #[test]
    fn transient_failures_spend_nothing_and_stay_frequent() {
        let (delays, outcome) = delays(&HandlerError::transient("out"), 1000);
        assert_eq!((delays.len(), outcome.attempts), (1000, 0));
        assert!(delays.iter().all(|delay| *delay <= 2 * MAX_TRANSIENT_DELAY));
    }
}
