//! The record of what operators have done.

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::store::Tx;

/// Something that was done through [`Admin`](crate::Admin) or the command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Action {
    /// When it began, by the database's clock.
    pub at: DateTime<Utc>,
    /// Who did it, as they named themselves.
    pub actor: String,
    /// Such as `discard` or `pause`.
    #[serde(rename = "action")]
    pub kind: String,
    /// What it was done to. A key is given as a digest, so that erasing it leaves no copy here.
    pub subject: String,
    /// How many messages or events it changed.
    pub affected: u64,
}

/// An action that may take many transactions. Each adds what it did to the one record.
pub(crate) struct AuditEntry {
    pub actor: String,
    pub action: &'static str,
    pub subject: String,
    pub id: Option<i64>,
}

impl Tx<'_> {
    pub(crate) async fn record(&mut self, audit: &mut AuditEntry, affected: usize) -> sqlx::Result<()> {
        if let Some(id) = audit.id {
            let query = self.query("UPDATE omnibox.actions SET affected = affected + $2 WHERE id = $1");
            return query.bind(id).bind(affected as i64).run().await;
        }
        let [actor, subject] = [&audit.actor, &audit.subject].map(|text| self.store.storable(text));
        audit.id = self
            .query("INSERT INTO omnibox.actions (at, actor, action, subject, affected) VALUES ({now}, $1, $2, $3, $4) RETURNING id")
            .bind(actor)
            .bind(audit.action)
            .bind(subject)
            .bind(affected as i64)
            .optional_value()
            .await?;
        Ok(())
    }

    /// Newest first.
    pub(crate) async fn actions(&mut self, limit: usize) -> sqlx::Result<Vec<Action>> {
        self.query(
            "SELECT at, actor, action, subject, affected FROM omnibox.actions ORDER BY id DESC LIMIT $1",
        )
        .bind(crate::store::as_limit(limit))
        .all(|row| {
            let affected = row.get::<i64>("affected")?.unsigned_abs();
            Ok(Action {
                at: row.get("at")?,
                actor: row.get("actor")?,
                kind: row.get("action")?,
                subject: row.get("subject")?,
                affected,
            })
        })
        .await
    }
}
