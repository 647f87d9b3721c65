//! What can go wrong outside a handler.

/// A result whose error is omnibox's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call to omnibox failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The event was refused before any SQL ran. The transaction is still usable.
    #[error("invalid event: {0}")]
    InvalidEvent(String),

    /// Every mistake found in the settings and the handlers.
    #[error("omnibox is not set up right:{}", .0.iter().map(|mistake| format!("\n  - {mistake}")).collect::<String>())]
    Setup(Vec<String>),

    /// The tables are missing, or older than this library.
    #[error(
        "the tables of schema `{schema}` are missing or out of date: if that name is right, run \
         `omnibox migrate`, or call `.migrate()` on the builder"
    )]
    #[non_exhaustive]
    NotMigrated {
        /// The schema that was looked for.
        schema: String,
    },

    /// A sequence would give numbers that are in use, as after a logical upgrade of PostgreSQL, or out of order, as
    /// with a `CACHE`. No service runs until that is repaired.
    #[error(
        "a sequence of schema `{schema}` stands below numbers already used, or caches them, so nothing is relayed, \
         handled or pruned: run `SELECT {schema}.repair_sequence()`"
    )]
    #[non_exhaustive]
    SequenceBehind {
        /// The schema that holds the log.
        schema: String,
    },

    /// No relay or group of this name has run on this database.
    #[error("this database knows no {0}")]
    UnknownQueue(String),

    /// An operator's action would not be safe as things stand. Nothing has been changed.
    #[error("{0}")]
    Refused(String),

    /// Another library's tables are in no state to be imported. Importing again later is safe.
    #[error("cannot take over from omni-box: {0}")]
    ImportRefused(String),

    /// The database failed or refused.
    #[cfg(feature = "runtime")]
    #[error("the database failed")]
    Database(#[from] sqlx::Error),

    /// A client of the broker could not be made, or a question to it failed.
    #[error("the broker's client failed")]
    Transport(#[source] Box<dyn std::error::Error + Send + Sync>),

    /// A background task ended that should not have. The others have been shut down.
    #[error("a background task of omnibox failed: {0}")]
    Task(String),

    /// Work was still in flight at the shutdown deadline. It was rolled back, and will run again.
    #[error("work was still in flight at the shutdown deadline")]
    ShutdownTimedOut,
}

#[cfg(feature = "runtime")]
impl Error {
    pub(crate) fn task(ended: tokio::task::JoinError) -> Self {
        Self::Task(ended.to_string())
    }

    pub(crate) fn setup(mistake: impl Into<String>) -> Self {
        Self::Setup(vec![mistake.into()])
    }
}
