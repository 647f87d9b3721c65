//! Text that the database takes, whatever its encoding. A record's content must not keep it from being stored.

use std::time::Duration;

use super::{Store, StoredOutcome, StoredState, transact};
use crate::{Result, outcome::storable};

/// How often a message is looked at whose route the database cannot spell.
const UNNAMED_ROUTE_POLL: Duration = Duration::from_secs(5);

impl Store {
    pub(super) async fn learn_encoding(&self) -> Result<()> {
        if self.is_postgres() && self.0.has_unicode.get().is_none() {
            let ask = "SELECT current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')";
            let answer = transact!(self, Report, |tx| tx.query(ask).value().await?)?;
            self.0.has_unicode.get_or_init(|| answer);
        }
        Ok(())
    }

    fn takes(&self, text: &str) -> bool {
        self.0.has_unicode.get() != Some(&false) || text.is_ascii()
    }

    /// Every encoding has ASCII. One that lacks some characters gets all others as `\u{20ac}`.
    pub(super) fn spell(&self, text: &str) -> String {
        if self.takes(text) {
            return text.into();
        }
        let spell = |letter: char| match letter {
            ..='\x7f' => letter.to_string(),
            _ => letter.escape_unicode().to_string(),
        };
        text.chars().map(spell).collect()
    }

    /// Like [`Self::spell`], for text of any length.
    pub(super) fn storable(&self, text: &str) -> String {
        self.spell(&storable(text))
    }

    pub(super) fn spell_state(&self, state: &StoredState) -> StoredState {
        match state {
            StoredState::Waiting { delay, needs } if !self.takes(needs) => {
                StoredState::after(UNNAMED_ROUTE_POLL.max(*delay))
            }
            state => state.clone(),
        }
    }

    pub(super) fn spell_outcome(&self, outcome: &StoredOutcome) -> StoredOutcome {
        let error = outcome.error.as_deref().map(|error| self.spell(error));
        StoredOutcome { state: self.spell_state(&outcome.state), error, ..*outcome }
    }
}
