//! Why the command failed, as a message and an exit code.

use std::{
    error::Error,
    io::{self, Write as _},
    iter::successors,
    process::ExitCode,
};

use crate::text;

pub(crate) const EXIT_CODES: &str = "\
Exit codes:
  0  done, or stopped cleanly
  1  failed while running
  2  an argument or a setting is wrong
  3  the database cannot be reached, or refuses the login
  4  the tables are missing or out of date
  5  no such message, event, key, relay, group or declared topic
  6  refused as unsafe, or not confirmed; nothing was changed
  7  the answer shows something that needs an operator";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("no database is named: set DATABASE_URL, or pass --database-url")]
    NoDatabase,
    #[error(
        "no Kafka brokers are named: set KAFKA_BROKERS or OMNIBOX_KAFKA_BROKERS, or pass --kafka-brokers"
    )]
    NoBrokers,
    #[error("the database URL cannot be used")]
    Url(#[source] Box<dyn Error>),
    #[error("cannot connect to {place}")]
    Unreachable {
        place: String,
        #[source]
        cause: sqlx::Error,
    },
    #[error("{0}")]
    Usage(&'static str),
    #[error("{0}")]
    Io(&'static str, #[source] io::Error),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Unconfirmed(String),
    /// Like the two after it, this only gives an answer its exit code.
    #[error("")]
    NeedsAttention,
    #[error("")]
    NothingKnown,
    #[error("")]
    NobodyReads,
    #[error(transparent)]
    Omnibox(#[from] omnibox::Error),
}

impl Failure {
    pub(crate) fn url(why: impl Into<Box<dyn Error>>) -> Self {
        Self::Url(why.into())
    }

    pub(crate) fn signals(error: io::Error) -> Self {
        Self::Io("cannot listen for signals", error)
    }

    pub(crate) fn report(self, json: bool) -> ExitCode {
        let causes = successors(Some(&self as &dyn Error), |&error| error.source());
        let mut texts: Vec<_> = causes.map(ToString::to_string).collect();
        // sqlx's errors repeat their sources.
        texts.dedup_by(|cause, outer| outer.contains(cause.as_str()));
        let (message, code) = (texts.join(": "), self.code());
        if json && !message.is_empty() {
            let _ = writeln!(
                io::stderr(),
                "{}",
                text::json(&serde_json::json!({"error": message, "code": code}))
            );
        } else if !message.is_empty() {
            let _ = writeln!(
                io::stderr(),
                "error: {}",
                message.lines().map(text::safe).collect::<Vec<_>>().join("\n")
            );
        }
        ExitCode::from(code)
    }

    fn code(&self) -> u8 {
        use omnibox::Error::{NotMigrated, Refused, Setup, UnknownQueue};
        match self {
            // The work is done, so a closed pipe is no failure.
            Self::NobodyReads => 0,
            Self::NoDatabase | Self::NoBrokers | Self::Url(_) | Self::Usage(_) | Self::Omnibox(Setup(_)) => 2,
            Self::Unreachable { .. } => 3,
            Self::Omnibox(NotMigrated { .. }) => 4,
            Self::NotFound(_) | Self::NothingKnown | Self::Omnibox(UnknownQueue(_)) => 5,
            Self::Unconfirmed(_) | Self::Omnibox(Refused(_)) => 6,
            Self::NeedsAttention => 7,
            Self::Io(..) | Self::Omnibox(_) => 1,
        }
    }
}
