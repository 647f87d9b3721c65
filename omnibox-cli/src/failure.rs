//! Why the command failed, as a message and an exit code.

use std::{
    error::Error,
    io::{self, Write as _},
    iter::successors,
    process::ExitCode,
};

pub(crate) const EXIT_CODES: &str = "\
Exit codes:
  0  done, or stopped cleanly
  1  failed while running
  2  an argument or a setting is wrong
  3  the database cannot be reached, or refuses the login
  4  the tables are missing or out of date";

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
    #[error("cannot listen for signals")]
    Signals(#[source] io::Error),
    #[error(transparent)]
    Omnibox(#[from] omnibox::Error),
}

impl Failure {
    pub(crate) fn url(why: impl Into<Box<dyn Error>>) -> Self {
        Self::Url(why.into())
    }

    pub(crate) fn report(self) -> ExitCode {
        let causes = successors(Some(&self as &dyn Error), |&error| error.source());
        let mut texts: Vec<_> = causes.map(ToString::to_string).collect();
        // sqlx's errors repeat their sources.
        texts.dedup_by(|cause, outer| outer.contains(cause.as_str()));
        let _ = writeln!(io::stderr(), "error: {}", texts.join(": "));
        ExitCode::from(match self {
            Self::NoDatabase | Self::NoBrokers | Self::Url(_) | Self::Omnibox(omnibox::Error::Setup(_)) => 2,
            Self::Unreachable { .. } => 3,
            Self::Omnibox(omnibox::Error::NotMigrated { .. }) => 4,
            Self::Signals(_) | Self::Omnibox(_) => 1,
        })
    }
}
