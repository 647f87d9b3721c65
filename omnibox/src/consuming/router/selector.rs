//! Which of a topic's messages a route takes.

use std::{borrow::Cow, fmt};

use crate::schema::{Lineage, names};

#[derive(Clone)]
pub(crate) enum Selector {
    /// One version and, given its lineage, those that migrate to it.
    Version(Cow<'static, str>, u32, Option<&'static Lineage>),
    AnyVersion(Cow<'static, str>),
    AnyType,
    Tombstones,
}

impl Selector {
    pub(crate) fn event_type(&self) -> Option<&str> {
        match self {
            Self::Version(event_type, ..) | Self::AnyVersion(event_type) => Some(event_type),
            Self::AnyType | Self::Tombstones => None,
        }
    }

    pub(crate) fn version(&self) -> Option<u32> {
        match self {
            Self::Version(_, version, _) => Some(*version),
            _ => None,
        }
    }

    pub(crate) fn lineage(&self) -> Option<&'static Lineage> {
        match self {
            Self::Version(.., lineage) => *lineage,
            _ => None,
        }
    }

    /// Whether `version` is this selector's own, or migrates to it.
    pub(super) fn takes(&self, version: u32) -> bool {
        self.version() == Some(version) || self.lineage().is_some_and(|lineage| lineage.contains(version))
    }

    /// Sorts the most specific first. Selectors of equal rank take the same messages.
    pub(super) fn rank(&self) -> impl Ord + '_ {
        let tombstones = matches!(self, Self::Tombstones);
        (tombstones, self.event_type().is_none(), self.event_type(), self.version().is_none(), self.version())
    }

    /// The rule that a name given at run time breaks, if any.
    pub(super) fn check(&self, topic: &str) -> Result<(), &'static str> {
        names::check_topic(topic)?;
        self.event_type().map_or(Ok(()), names::check_event_type)?;
        self.version().map_or(Ok(()), names::check_version)
    }
}

/// Whether a route could name this source.
pub(crate) const fn is_source(source: &str) -> bool {
    names::check_event_type(source).is_ok()
}

/// How a route that names a source is registered, and waited for. No type or source holds a line break.
pub(crate) fn from_source(event_type: &str, source: &str) -> String {
    format!("{event_type}\n{source}")
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(event_type, version, _) => write!(f, "{event_type:?} version {version}"),
            Self::AnyVersion(event_type) => write!(f, "any version of {event_type:?}"),
            Self::AnyType => f.write_str("any other event type"),
            Self::Tombstones => f.write_str("tombstones"),
        }
    }
}
