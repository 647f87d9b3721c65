//! Why a check of the lock file, or an export, failed.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

/// Set to `1`, this makes [`Schemas::assert_locked`](super::Schemas::assert_locked) update the lock file.
pub(super) const UPDATE_VARIABLE: &str = "OMNIBOX_UPDATE_SCHEMAS";

/// A failure of [`Schemas`](super::Schemas). Its text says what to do.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum SchemaError {
    /// Changes that would break a running service or a stored message. No update accepts them.
    #[error("these events cannot be released:\n{}", list(.0))]
    Refused(Vec<String>),
    /// The changes are safe, and the lock file does not have them yet.
    #[error(
        "{} is out of date:\n{}\nThis is safe: run `{UPDATE_VARIABLE}=1 cargo test` and commit what it writes.",
        .path.display(), list(.changes)
    )]
    Outdated {
        /// The lock file.
        path: PathBuf,
        /// Each version that is new or has changed.
        changes: Vec<String>,
    },
    /// The lock file cannot be understood.
    #[error("{}, line {line}: {reason}", .path.display())]
    Malformed {
        /// The lock file.
        path: PathBuf,
        /// The line, from 1.
        line: usize,
        /// What is wrong with it.
        reason: String,
    },
    /// There are no events to work on, so any check would pass.
    #[error(
        "no events were found. A crate that a test never names is not linked: add `use my_crate as _;`, or \
         list the events with `Schemas::new().with::<MyEvent>()`"
    )]
    NoEvents,
    /// Two Rust types give different accounts of one version.
    #[error(
        "`{}` and `{}` both claim to be {event}, and differ. Give one another version, or keep them in \
         separate directories with `Schemas::new().with::<MyEvent>()`",
        .types[0], .types[1]
    )]
    Ambiguous {
        /// The event type and version.
        event: String,
        /// The Rust types.
        types: [&'static str; 2],
    },
    /// A file could not be read or written.
    #[error("{}: {error}", .path.display())]
    Io {
        /// The file or directory.
        path: PathBuf,
        /// The operating system's reason.
        error: io::Error,
    },
}

impl SchemaError {
    pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Io { path: path.into(), error }
    }
}

/// The same as `Display`, because a test that returns or unwraps the error prints this.
impl fmt::Debug for SchemaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn list(items: &[String]) -> String {
    items.iter().map(|item| format!("- {item}")).collect::<Vec<_>>().join("\n")
}
