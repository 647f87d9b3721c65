//! Tables that are being restored, or have been moved without their sequences.

use crate::{
    Error, Result,
    store::{AuditEntry, Tx},
};

/// What the history calls a database that a process has found gone back.
pub(crate) const WENT_BACK: &str = "found the database gone back";

/// A restore adds the primary keys once all rows and sequences are in.
const LACKS_KEYS: &str = "EXISTS (
    SELECT FROM pg_class JOIN pg_namespace AS schema ON schema.oid = relnamespace
    WHERE nspname = $1
        AND relname IN ('log', 'delayed', 'queues', 'replicas', 'relays', 'gaps', 'deferred', 'streams', 'partitions', 'marks', 'messages', 'holds')
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary AND indisvalid))";

/// It may fill tables that it has not dropped, or ours before the application's.
const RESTORES: &str = "EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg_restore')";

impl Tx<'_> {
    /// Fails, as in an outage, while the tables are only partly restored. Where there is a sign that they have `gone_back`,
    /// any `pg_restore` on the database counts.
    pub(crate) async fn ensure_whole(&mut self, gone_back: bool) -> sqlx::Result<()> {
        let (ask, schema) =
            (format!("SELECT 1 WHERE {LACKS_KEYS} OR $2 AND {RESTORES}"), self.store.schema().name());
        if self.store.is_postgres() && self.query(&ask).bind(schema).bind(gone_back).count().await? > 0 {
            return Err(sqlx::Error::Configuration(
                "the tables are being restored, or lack their primary keys".into(),
            ));
        }
        Ok(())
    }

    pub(crate) async fn check_sequences(&mut self) -> Result<()> {
        if self.store.is_postgres()
            && self.query("SELECT 1 FROM omnibox.unsound_sequences()").count().await? > 0
        {
            return Err(Error::SequenceBehind { schema: self.store.schema().name().into() });
        }
        Ok(())
    }

    pub(crate) async fn record_going_back(&mut self, process: &str, queue: String) -> sqlx::Result<()> {
        self.record(&mut AuditEntry { actor: process.into(), action: WENT_BACK, subject: queue, id: None }, 0)
            .await
    }
}
