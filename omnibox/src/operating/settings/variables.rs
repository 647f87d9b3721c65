//! Takes typed values out of the `OMNIBOX_*` variables, and gathers what is wrong with them.

use std::{collections::BTreeMap, ffi::OsString, time::Duration};

use crate::{Error, Result};

const PREFIX: &str = "OMNIBOX_";

/// Names are without the prefix. No mistake quotes a value, which may be a password under the wrong name.
pub(super) struct Variables {
    left: BTreeMap<String, OsString>,
    mistakes: Vec<String>,
}

impl Variables {
    pub(super) fn new(all: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let ours = all.filter_map(|(name, value)| {
            Some((name.to_string_lossy().strip_prefix(PREFIX)?.to_owned(), value))
        });
        Self { left: ours.collect(), mistakes: Vec::new() }
    }

    /// An empty variable counts as unset, as templates for containers leave them.
    pub(super) fn text(&mut self, name: &str) -> Option<String> {
        let value = self.left.remove(name).filter(|value| !value.is_empty())?;
        value.into_string().map_err(|_| self.mistake(name, "must be UTF-8")).ok()
    }

    pub(super) fn parsed<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let parsed = parse(self.text(name)?.trim());
        if parsed.is_none() {
            self.mistake(name, &format!("must be {expected}"));
        }
        parsed
    }

    pub(super) fn duration(&mut self, name: &str) -> Option<Duration> {
        self.parsed(name, "a duration with its unit, such as `500ms`, `10s` or `1h 30m`", duration)
    }

    pub(super) fn count(&mut self, name: &str) -> Option<u32> {
        self.parsed(name, "a whole number from 1", |text| text.parse().ok().filter(|&count| count > 0))
    }

    /// The names that begin so, and have not been taken.
    pub(super) fn names(&self, start: &str) -> Vec<String> {
        self.left.keys().filter(|name| name.starts_with(start)).cloned().collect()
    }

    pub(super) fn mistake(&mut self, name: &str, rule: &str) {
        self.mistakes.push(format!("{PREFIX}{name} {rule}"));
    }

    pub(super) fn finish(mut self) -> Result<()> {
        for name in self.names("").iter().filter(|name| !is_someone_elses(name)) {
            self.mistake(name, "is not a setting of omnibox");
        }
        if self.mistakes.is_empty() { Ok(()) } else { Err(Error::Setup(self.mistakes)) }
    }
}

pub(super) fn duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(text.trim()).ok()
}

/// The variables of tests and tools, and those that Kubernetes sets for a service whose name begins with ours.
fn is_someone_elses(name: &str) -> bool {
    let words = format!("_{name}_");
    name.starts_with("TEST_")
        || matches!(name, "POSTGRES_OPTIONS" | "UPDATE_SCHEMAS")
        || words.contains("_PORT_")
        || words.ends_with("_SERVICE_HOST_")
}
