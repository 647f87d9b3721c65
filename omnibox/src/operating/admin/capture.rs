//! Installing and removing the triggers of change capture.

use super::Admin;
use crate::{
    Result,
    store::{Capture, transact},
};

impl Admin {
    /// Installs the triggers of a capture, in place of any for the same table and topic.
    ///
    /// # Errors
    /// [`Error::Setup`](crate::Error::Setup) names every mistake, such as a column that the table lacks.
    pub async fn capture(&self, capture: &Capture) -> Result<()> {
        self.store.ensure_migrated().await?;
        let mut audit = self.audit("capture", subject(capture));
        transact!(self.for_real()?, Write, |tx| {
            tx.install_capture(capture).await?;
            tx.record(&mut audit, 0).await?;
        })
    }

    /// The SQL that [`capture`](Self::capture) would run, for a migration of your own. It changes nothing.
    ///
    /// # Errors
    /// Those of [`capture`](Self::capture).
    pub async fn capture_sql(&self, capture: &Capture) -> Result<String> {
        transact!(self.store, Report, |tx| tx.capture_sql(capture).await?)
    }

    /// Removes the triggers for the capture's table and topic, and returns whether there were any.
    pub async fn remove_capture(&self, capture: &Capture) -> Result<bool> {
        self.store.ensure_migrated().await?;
        let mut audit = self.audit("remove capture", subject(capture));
        transact!(self.for_real()?, Write, |tx| {
            let removed = tx.remove_capture(capture).await?;
            if removed {
                tx.record(&mut audit, 0).await?;
            }
            removed
        })
    }
}

fn subject(Capture { table, topic, .. }: &Capture) -> String {
    format!("table {table:?}, topic {topic:?}")
}
