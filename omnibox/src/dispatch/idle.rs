//! Whether anything is left to do now, for a single cycle.

use super::{Context, Dispatcher};
use crate::store::Tx;

impl Dispatcher {
    /// Whether a stored message is running anywhere, or is due and could run here.
    pub(crate) async fn has_stored_work(&self, tx: &mut Tx<'_>) -> sqlx::Result<bool> {
        let outlook = tx.outlook(self.queue).await?;
        let due = outlook.iter().any(|(needs, due_in)| due_in.is_zero() && self.knows(needs));
        Ok(due || tx.is_claimed(self.queue).await?)
    }
}

impl Context {
    pub(crate) fn is_handling(&self) -> bool {
        self.company.try_write().is_err()
    }
}
