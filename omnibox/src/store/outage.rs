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
    let pool_timeout = sqlx::Error::PoolTimedOut.to_string();
    causes.find_map(|cause| match cause.downcast_ref::<sqlx::Error>() {
        Some(sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed) => Some(Trouble::Busy),
        Some(sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::Protocol(_)) => {
            Some(Trouble::Disconnected)
        }
        Some(sqlx::Error::Database(error)) => trouble_of_code(&error.code()?),
        Some(_) => None,
        // An `#[error(transparent)]` wrapper takes the place of sqlx's error among the causes.
        None if cause.is::<std::io::Error>() => Some(Trouble::Disconnected),
        None => (cause.to_string() == pool_timeout).then_some(Trouble::Busy),
    })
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
        within(Some(PROBE_DEADLINE), probe).await
    }
}
