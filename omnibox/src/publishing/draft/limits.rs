//! What a draft may hold. The SQL function states the same limits, in the same words.

use std::time::Duration;

use chrono::Datelike as _;

use super::Draft;
use crate::{
    Error, Result,
    schema::{header, names},
};

// Together with our own headers and any envelope, these fit the 1,048,588 bytes that a Kafka broker takes by default.
pub(crate) const MAX_PAYLOAD: usize = 960 << 10;
pub(crate) const MAX_KEY: usize = 4 << 10;
const MAX_HEADER_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 100;

/// With the longest topic, this fits an entry of a PostgreSQL index.
const MAX_IDEMPOTENCY_KEY: usize = 2 << 10;
const MAX_DELAY_DAYS: u64 = 36_500;
pub(crate) const MAX_DELAY: Duration = Duration::from_hours(24 * MAX_DELAY_DAYS);

impl Draft {
    pub(crate) fn check(&self) -> Result<()> {
        let checked = self.check_record().and_then(|()| self.check_options());
        checked.and_then(|()| self.check_headers()).map_err(Error::InvalidEvent)
    }

    pub(crate) fn header_bytes(&self) -> usize {
        self.headers.iter().map(|(name, value)| name.len() + value.len()).sum()
    }

    fn check_record(&self) -> Result<(), String> {
        names::check_topic(&self.topic)?;
        names::check_event_type(&self.event_type)?;
        names::check_version(self.version)?;
        let key = self.key.as_deref().unwrap_or_default();
        at_most("a payload has", self.payload.as_ref().map_or(0, String::len), MAX_PAYLOAD)?;
        at_most("a key has", key.len(), MAX_KEY)?;
        no_nul("a key", key)
    }

    fn check_options(&self) -> Result<(), String> {
        if let Some(key) = &self.idempotency_key {
            if !(1..=MAX_IDEMPOTENCY_KEY).contains(&key.len()) {
                return Err(format!("an idempotency key has 1 to {MAX_IDEMPOTENCY_KEY} bytes"));
            }
            no_nul("an idempotency key", key)?;
        }
        // RFC 3339 has four digits for the year.
        if [self.occurred_at, self.deliver_at].iter().flatten().any(|time| !(1..=9999).contains(&time.year()))
        {
            return Err("a time is in the years 1 to 9999".into());
        }
        if self.delay > Some(MAX_DELAY) {
            return Err(format!("a delay is from 0 to {MAX_DELAY_DAYS} days"));
        }
        Ok(())
    }

    fn check_headers(&self) -> Result<(), String> {
        if self.headers.len() > MAX_HEADERS {
            return Err(format!("an event has at most {MAX_HEADERS} headers"));
        }
        at_most("headers have", self.header_bytes(), MAX_HEADER_BYTES)?;
        for (name, value) in &self.headers {
            let name = name.as_str();
            if name.is_empty() || header::IDENTITY.contains(&name) || header::METADATA.contains(&name) {
                return Err(format!("a header cannot be named {name:?}"));
            }
            no_nul("a header", name).and(no_nul("a header", value))?;
        }
        match self.metadata.iter().find(|(_, value)| !names::is_label(value)) {
            Some((name, _)) => Err(format!("`{name}` has 1 to 255 bytes, and no control characters")),
            None => Ok(()),
        }
    }
}

fn at_most(what: &str, bytes: usize, limit: usize) -> Result<(), String> {
    if bytes > limit { Err(format!("{what} at most {limit} bytes, not {bytes}")) } else { Ok(()) }
}

/// PostgreSQL's text cannot hold one.
fn no_nul(what: &str, text: &str) -> Result<(), String> {
    if text.contains('\0') { Err(format!("{what} holds no NUL")) } else { Ok(()) }
}
