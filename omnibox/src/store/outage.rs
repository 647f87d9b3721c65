//! Tells a database that is out from a statement that is wrong.

use std::{error::Error, time::Duration};

use sqlx::{ConnectOptions as _, Connection as _};

use super::{
    Store,
    database::{AnyPool, each_driver},
    query::within,
};

const PROBE_DEADLINE: Duration = Duration::from_secs(3);

/// What an error says of the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    /// It has no room for us just now, whatever we ask.
    Busy,
    /// A connection broke. That is an outage only if [`Store::probe`] fails too: a handler can break its own.
    Disconnected,
}

/// Looks through an error's causes for one of the database's.
pub(crate) fn trouble_in<'a>(mut causes: impl Iterator<Item = &'a (dyn Error + 'static)>) -> Option<Trouble> {
    // An `#[error(transparent)]` wrapper takes the place of sqlx's error among the causes, and leaves its text.
    let disguises = [
        (sqlx::Error::PoolTimedOut.to_string(), Trouble::Busy),
        (sqlx::Error::Io(std::io::Error::other("")).to_string(), Trouble::Disconnected),
    ];
    causes.find_map(|cause| match cause.downcast_ref::<sqlx::Error>() {
        Some(sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed) => Some(Trouble::Busy),
        Some(sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::Protocol(_)) => {
            Some(Trouble::Disconnected)
        }
        Some(sqlx::Error::Database(error)) => trouble_of_code(&error.code()?),
        Some(_) => None,
        None => match cause.downcast_ref::<Box<dyn sqlx::error::DatabaseError>>() {
            Some(error) => trouble_of_code(&error.code()?),
            None => {
                disguises.iter().find(|(text, _)| cause.to_string().starts_with(text)).map(|found| found.1)
            }
        },
    })
}

fn code_of(error: &sqlx::Error) -> Option<std::borrow::Cow<'_, str>> {
    error.as_database_error()?.code()
}

pub(crate) fn is_statement_timeout(error: &crate::Error) -> bool {
    matches!(error, crate::Error::Database(error) if code_of(error).is_some_and(|code| code == "57014"))
}

/// Whether a statement was refused because an earlier one of its transaction had failed.
pub(crate) fn is_aborted(error: &sqlx::Error) -> bool {
    code_of(error).is_some_and(|code| code == "25P02")
}

/// For the start of one of our transactions, where all that a server may not support is `READ WRITE`.
pub(super) fn name_standby(error: sqlx::Error) -> sqlx::Error {
    const STANDBY: &str = "the server is a standby, in recovery: send every connection to the primary";
    if code_of(&error).is_some_and(|code| code == "0A000") {
        sqlx::Error::Configuration(STANDBY.into())
    } else {
        error
    }
}

fn trouble_of_code(code: &str) -> Option<Trouble> {
    match code {
        // PostgreSQL: disk full, too many connections, starting up. SQLite: busy in its forms, full.
        "53100" | "53300" | "57P03" | "5" | "261" | "517" | "773" | "13" => Some(Trouble::Busy),
        // PostgreSQL: shut down, crashed, and the class of connection errors.
        "57P01" | "57P02" => Some(Trouble::Disconnected),
        _ => (code.len() == 5 && code.starts_with("08")).then_some(Trouble::Disconnected),
    }
}

impl Store {
    /// Asks on a new connection: the pool would wait the outage out, and then report that all is well.
    pub(crate) async fn probe(&self) -> sqlx::Result<()> {
        let probe = async {
            each_driver!(AnyPool, &self.0.pool, |pool| {
                let mut connection = pool.connect_options().connect().await?;
                sqlx::raw_sql("SELECT 1").execute(&mut connection).await?;
                connection.close().await
            })
        };
        match within(Some(PROBE_DEADLINE), probe).await {
            // It is up, and the pool's connections work: there is only no room for more, or a new password.
            Err(error) if code_of(&error).is_some_and(|code| code == "53300" || code.starts_with("28")) => {
                Ok(())
            }
            result => result,
        }
    }
}
