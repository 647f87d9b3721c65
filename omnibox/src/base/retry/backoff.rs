//! Trying omnibox's own work again.

use std::time::Duration;

use backon::ExponentialBackoff;
use tokio_util::sync::CancellationToken;

use super::backoff;
use crate::{Error, Result, outcome::describe};

/// Waits out an outage of the database or the broker, which no message is blamed for.
pub(crate) struct Backoff(ExponentialBackoff);

impl Backoff {
    pub(crate) fn new() -> Self {
        Self(backoff(Duration::from_millis(50), Duration::from_secs(1)))
    }

    /// Tries until it works; `None` if `stop` came first.
    pub(crate) async fn until_done<T, F>(
        to: &str,
        stop: &CancellationToken,
        attempt: impl Fn() -> F,
    ) -> Option<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut backoff = Self::new();
        loop {
            match attempt().await {
                Ok(done) => return Some(done),
                Err(error) => backoff.wait(to, &error, stop).await.then_some(())?,
            }
        }
    }

    /// Says why it waits. Returns whether to try again, which is so unless `stop` came first.
    pub(crate) async fn wait(&mut self, to: &str, why: &Error, stop: &CancellationToken) -> bool {
        tracing::warn!(error = describe(why), "could not {to}; will try again");
        self.pause(stop).await
    }

    pub(crate) async fn pause(&mut self, stop: &CancellationToken) -> bool {
        stop.run_until_cancelled(tokio::time::sleep(self.0.next().unwrap_or_default())).await.is_some()
    }
}
