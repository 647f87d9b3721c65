//! What an operator does on the publishing side.

use std::time::Duration;

use crate::{Admin, Capture, Result, store::transact};

impl Admin {
    /// Deletes the idempotency keys older than `age`, and returns how many. Each can then publish again.
    ///
    /// A key's age counts from when its event was published or, if it was delayed, from when it was due.
    pub async fn prune_idempotency_keys(&self, age: Duration) -> Result<usize> {
        self.store.prune_idempotency_keys(age).await
    }

    /// Installs the triggers of a capture, in place of any for the same table and topic.
    ///
    /// # Errors
    /// [`Error::Setup`](crate::Error::Setup) names every mistake, such as a column that the table lacks.
    pub async fn capture(&self, capture: &Capture) -> Result<()> {
        self.store.ensure_migrated().await?;
        transact!(self.store, Write, |tx| tx.install_capture(capture).await?)
    }

    /// The SQL that [`capture`](Self::capture) would run, for a migration of your own. It changes nothing.
    ///
    /// # Errors
    /// Those of [`capture`](Self::capture).
    pub async fn capture_sql(&self, capture: &Capture) -> Result<String> {
        transact!(self.store, Read, |tx| tx.capture_sql(capture).await?)
    }

    /// Removes the triggers for the capture's table and topic, and returns whether there were any.
    pub async fn remove_capture(&self, capture: &Capture) -> Result<bool> {
        transact!(self.store, Write, |tx| tx.remove_capture(capture).await?)
    }
}
