//! The errors that a stored message has had.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::store::{StoredOutcome, query::Row};

/// The first error is kept, and the latest of the rest.
const MOST_KEPT: usize = 25;

/// A run of a message that failed, or another reason that it was stored for.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Setback {
    /// When; of repeats, the latest.
    pub at: DateTime<Utc>,
    /// The attempts that had been spent after it. A retry by an operator counts from zero again.
    pub attempts: u32,
    /// How often in a row it came with no attempt spent, as in an outage.
    pub times: u32,
    /// The reason, which may quote the payload.
    pub error: String,
}

/// Leaves out the error, which can hold the payload.
impl std::fmt::Debug for Setback {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Setback")
            .field("at", &self.at)
            .field("attempts", &self.attempts)
            .finish_non_exhaustive()
    }
}

pub(super) struct History(pub Vec<Setback>);

impl History {
    /// From the columns `history`, `error`, `stored_at` and `attempts`.
    pub(super) fn read(row: &Row) -> sqlx::Result<Self> {
        if row.get::<Option<&str>>("history")?.is_some() {
            return row.json("history").map(Self);
        }
        let Some(error) = row.get("error")? else { return Ok(Self(Vec::new())) };
        let attempts = row.get::<i32>("attempts")?.unsigned_abs();
        Ok(Self(vec![Setback { at: row.get("stored_at")?, attempts, times: 1, error }]))
    }

    pub(super) fn to_json(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| serde_json::json!(self.0).to_string())
    }

    /// What to store once a message that had failed this often has come to this outcome. `None` if it is the same.
    pub(super) fn after(&self, failures: i32, outcome: &StoredOutcome) -> Option<String> {
        let (error, attempts) = (outcome.error.clone()?, outcome.attempts.unsigned_abs());
        let mut all = self.0.clone();
        // After a retry the same error comes with the same count, and is no repeat.
        let repeated = all.pop_if(|last| {
            last.error == error && last.attempts == attempts && (failures > 0 || outcome.failures == 0)
        });
        if repeated.is_some() && outcome.failures == failures {
            return None;
        }
        let times = repeated.map_or(1, |last| last.times.saturating_add(1));
        all.push(Setback { at: Utc::now(), attempts, times, error });
        if all.len() > MOST_KEPT {
            all.remove(1);
        }
        Self(all).to_json()
    }
}
