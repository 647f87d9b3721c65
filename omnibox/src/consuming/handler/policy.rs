//! How one handler's messages are run, where that differs from its group.

use std::time::Duration;

use crate::Retry;

const LONGEST_TIMEOUT: Duration = Duration::from_hours(24);

/// Settings of one handler. What is not set here is the [`Group`](crate::Group)'s.
///
/// ```
/// # use std::time::Duration;
/// # use omnibox::{Event, HandlerPolicy, HandlerResult, Retry, event_handler};
/// # omnibox::handlers!(database = sqlx::Postgres);
/// const BEST_EFFORT: HandlerPolicy =
///     HandlerPolicy::new().retry(Retry::attempts(3)).timeout(Duration::from_secs(2)).release_key();
///
/// #[event_handler(topic = "views", event_type = any, version = any, policy = BEST_EFFORT)]
/// async fn count(view: Event<serde_json::Value>) -> HandlerResult {
///     Ok(())
/// }
/// # fn main() {}
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct HandlerPolicy {
    pub(crate) retry: Option<Retry>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) release_key: bool,
    pub(crate) at_most_once: bool,
    batch_size: Option<usize>,
}

impl HandlerPolicy {
    /// The group's settings, unchanged.
    pub const fn new() -> Self {
        Self { retry: None, timeout: None, release_key: false, at_most_once: false, batch_size: None }
    }

    /// How often a failing message is tried, and how far apart.
    pub const fn retry(self, retry: Retry) -> Self {
        Self { retry: Some(retry), ..self }
    }

    /// How long one call may take.
    pub const fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Lets a key move on past a dead message. That gives up the key's order: if the message is retried, it
    /// joins the tail.
    pub const fn release_key(self) -> Self {
        Self { release_key: true, ..self }
    }

    /// Never calls the handler twice for one message, for effects that are worse repeated than missed.
    ///
    /// The message is stored as dead before the call, and removed after a success. So any failure, and a crash
    /// during the call, leave it dead for a person to judge.
    pub const fn at_most_once(self) -> Self {
        Self { at_most_once: true, ..self }
    }

    /// The most events that a handler of `Vec<Event<T>>` is given at once. The default is 1,000.
    pub const fn batch_size(self, events: usize) -> Self {
        Self { batch_size: Some(events), ..self }
    }

    /// Each as the rest of a sentence about whatever has this policy.
    pub(crate) const fn mistakes(self) -> [Option<&'static str>; 2] {
        let is_odd = matches!(self.timeout, Some(timeout) if timeout.as_millis() == 0 || timeout.as_nanos() > LONGEST_TIMEOUT.as_nanos());
        [
            if is_odd { Some("needs a timeout from a millisecond to a day") } else { None },
            if let Some(retry) = self.retry { retry.mistake() } else { None },
        ]
    }

    /// Likewise for a handler, which may take batches.
    pub(crate) const fn mistakes_in_handler(self, takes_batches: bool) -> [Option<&'static str>; 3] {
        let [timeout, retry] = self.mistakes();
        let batches = match (takes_batches, self.batch_size) {
            (true, _) if self.at_most_once => Some("cannot both take batches and run at most once"),
            (true, Some(0 | 10_001..)) => Some("needs a batch size from 1 to 10,000"),
            (false, Some(_)) => {
                Some("has a batch size, but takes one event: take a `Vec<Event<T>>`, or remove `batch_size`")
            }
            _ => None,
        };
        [timeout, retry, batches]
    }

    pub(crate) fn events_in_batch(self) -> usize {
        self.batch_size.unwrap_or(1000)
    }
}

impl Default for HandlerPolicy {
    fn default() -> Self {
        Self::new()
    }
}
