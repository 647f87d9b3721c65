//! Why a payload did not become an event.

use std::fmt;

use serde_path_to_error::Path;

use super::{
    Lineage,
    redact::{self, Declared},
};

/// A payload that could not be decoded, or migrated.
///
/// `Display` and `Debug` quote nothing from the payload, so they are safe to log. [`detail`](Self::detail)
/// has the whole story.
///
/// ```text
/// cannot decode order.placed v1 (to migrate to v3) at $.lines[0].cents: found a string, expected i64
/// cannot decode order.placed v1 (to migrate to v3): the migration from v2 to v3 refused it
/// ```
pub struct DecodeError(Box<Failure>);

struct Failure {
    event_type: String,
    version: Option<u32>,
    /// The version that was asked for, where that is not the one sent.
    target: Option<u32>,
    cause: Cause,
}

enum Cause {
    UnknownVersion { known: Vec<u32> },
    Misfit { path: Text, reason: Text },
    Refused { step: (u32, u32), reason: String },
}

struct Text {
    redacted: String,
    full: String,
}

impl DecodeError {
    pub(super) fn unknown_version(lineage: &Lineage, version: u32) -> Self {
        let known = lineage.versions().map(|known| known.version).collect();
        Self::new(lineage.event_type, Some(version), Cause::UnknownVersion { known })
    }

    pub(super) fn misfit(
        event_type: &str,
        version: Option<u32>,
        error: &serde_json::Error,
        path: &Path,
        declared: &Declared,
    ) -> Self {
        let path = Text {
            redacted: redact::path(path, |name| declared.contains(name)),
            full: redact::path(path, |_| true),
        };
        let reason = Text { redacted: redact::reason(error, declared), full: error.to_string() };
        Self::new(event_type, version, Cause::Misfit { path, reason })
    }

    pub(super) fn refused(event_type: &str, version: u32, step: (u32, u32), reason: String) -> Self {
        Self::new(event_type, Some(version), Cause::Refused { step, reason })
    }

    fn new(event_type: &str, version: Option<u32>, cause: Cause) -> Self {
        Self(Box::new(Failure { event_type: event_type.into(), version, target: None, cause }))
    }

    pub(super) fn on_the_way_to(mut self, target: u32) -> Self {
        self.0.target = Some(target);
        self
    }

    /// The type of the event that was sent.
    pub fn event_type(&self) -> &str {
        &self.0.event_type
    }

    /// The version that was sent, unless its header named none that could exist.
    pub fn version(&self) -> Option<u32> {
        self.0.version
    }

    /// The versions before and after the `TryFrom` step that refused the event, if one did.
    pub fn step(&self) -> Option<(u32, u32)> {
        match self.0.cause {
            Cause::Refused { step, .. } => Some(step),
            _ => None,
        }
    }

    /// Where the JSON did not fit, such as `$.lines[0].cents`. A key that may be data shows as `*`.
    ///
    /// The path stops at a flattened field, and at an untagged or internally tagged enum, because serde
    /// decodes those from a copy.
    pub fn path(&self) -> Option<&str> {
        match &self.0.cause {
            Cause::Misfit { path, .. } => Some(&path.redacted),
            _ => None,
        }
    }

    /// The message with serde's or the migration's own words, which may quote the payload. Keep it wherever
    /// the payload may be kept, and out of logs.
    pub fn detail(&self) -> String {
        self.describe(true)
    }

    fn describe(&self, in_full: bool) -> String {
        let Failure { event_type, version, target, cause } = &*self.0;
        let version = version.map(|version| format!(" v{version}")).unwrap_or_default();
        let target = target.map(|target| format!(" (to migrate to v{target})")).unwrap_or_default();
        let event = format!("{}{version}{target}", event_type.escape_debug());
        match cause {
            Cause::UnknownVersion { known } => {
                let known: Vec<_> = known.iter().rev().map(|version| format!("v{version}")).collect();
                format!("cannot decode {event}: this code knows only {}", known.join(", "))
            }
            Cause::Misfit { path, reason } => {
                let [path, reason] =
                    [path, reason].map(|text| if in_full { &text.full } else { &text.redacted });
                format!("cannot decode {event} at {path}: {reason}")
            }
            Cause::Refused { step: (from, to), reason } => {
                let reason = if in_full { format!(": {reason}") } else { String::new() };
                format!("cannot decode {event}: the migration from v{from} to v{to} refused it{reason}")
            }
        }
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(false))
    }
}

impl fmt::Debug for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DecodeError").field(&self.describe(false)).finish()
    }
}

// No `source`: reporters would print it, and it quotes the payload.
impl std::error::Error for DecodeError {}
