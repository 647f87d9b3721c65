//! The later events of its key that a record names when it is sent again.
//!
//! A group that has had one of those and never this one, as after a compaction, must not apply it now.

use std::fmt;

use uuid::Uuid;

use super::Record;

const FOLLOWED_BY: &str = "omnibox_followed_by";
/// A group that lags may lack the very latest.
const MOST: usize = 8;

/// Newest first.
#[derive(Clone, Default)]
pub(crate) struct Successors(pub Vec<Uuid>);

impl Successors {
    /// As text.
    pub(crate) const LONGEST: usize = MOST * (uuid::fmt::Simple::LENGTH + 1) - 1;

    pub(crate) fn parse(text: &str) -> Self {
        Self(text.split(' ').take(MOST).filter_map(|id| Uuid::try_parse(id).ok()).collect())
    }

    pub(crate) fn of(record: &Record) -> Option<Self> {
        record.headers.get(FOLLOWED_BY).map(Self::parse)
    }

    pub(crate) fn push(&mut self, newest: Uuid) {
        self.0.truncate(MOST - 1);
        self.0.insert(0, newest);
    }

    /// Has an event that is no later than the newest name those that follow it.
    pub(crate) fn name_in(&self, record: &mut Record) {
        let own = record.id().and_then(|id| Uuid::try_parse(id).ok());
        let later = Self(self.0.iter().copied().take_while(|id| Some(*id) != own).collect());
        if !later.0.is_empty() {
            record.headers.push(FOLLOWED_BY.as_bytes(), Some(later.to_string().as_bytes()));
        }
    }
}

impl fmt::Display for Successors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .enumerate()
            .try_for_each(|(at, id)| write!(f, "{}{}", if at > 0 { " " } else { "" }, id.simple()))
    }
}
