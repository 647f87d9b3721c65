//! The sqlx drivers that omnibox runs on, and the types that hide which one it is.

use sqlx::{Pool, Transaction, pool::PoolConnection};

/// A database that omnibox keeps its tables in: `sqlx::Postgres` or `sqlx::Sqlite`.
#[diagnostic::on_unimplemented(
    message = "omnibox cannot keep its tables in `{Self}`",
    note = "use `sqlx::Postgres` with the `postgres` feature of omnibox, or `sqlx::Sqlite` with its `sqlite` feature"
)]
pub trait Database: sqlx::Database + Driver {}

/// The private side of [`Database`].
pub trait Driver: sqlx::Database {
    fn erase_pool(pool: Pool<Self>) -> AnyPool;
    fn erase_connection(connection: &mut Self::Connection) -> AnyConnection<'_>;
    /// `None` if the transaction is another driver's.
    fn transaction<'a, 'c>(tx: &'a mut AnyTransaction<'c>) -> Option<&'a mut Transaction<'c, Self>>;
}

/// Which SQL to speak.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "each variant is built only with its driver")]
pub(super) enum Dialect {
    Postgres,
    Sqlite,
}

/// Matches one of the enums below, with the same code for each driver. That code can name the driver's
/// dialect, and its variant of any other such enum as `same!(Enum)`.
macro_rules! each_driver {
    ($any:ident, $value:expr, |$inner:pat_param $(, $dialect:ident)?| $body:expr) => {
        match $value {
            #[cfg(feature = "postgres")]
            $any::Postgres($inner) => {
                #[allow(unused_macros)]
                macro_rules! same { ($other:ident) => { $other::Postgres } }
                $(let $dialect = $crate::store::database::Dialect::Postgres;)?
                $body
            }
            #[cfg(feature = "sqlite")]
            $any::Sqlite($inner) => {
                #[allow(unused_macros)]
                macro_rules! same { ($other:ident) => { $other::Sqlite } }
                $(let $dialect = $crate::store::database::Dialect::Sqlite;)?
                $body
            }
        }
    };
}
pub(super) use each_driver;

macro_rules! any_driver {
    ($vis:vis $name:ident $(<$life:lifetime>)?: $postgres:ty, $sqlite:ty) => {
        #[allow(missing_debug_implementations, reason = "users cannot name it")]
        $vis enum $name $(<$life>)? {
            #[cfg(feature = "postgres")]
            Postgres($postgres),
            #[cfg(feature = "sqlite")]
            Sqlite($sqlite),
        }
    };
}

any_driver!(pub(super) AnyRow: sqlx::postgres::PgRow, sqlx::sqlite::SqliteRow);
any_driver!(pub AnyPool: sqlx::PgPool, sqlx::SqlitePool);
any_driver!(pub(super) AnyPooled: PoolConnection<sqlx::Postgres>, PoolConnection<sqlx::Sqlite>);
any_driver!(pub AnyConnection<'a>: &'a mut sqlx::PgConnection, &'a mut sqlx::SqliteConnection);
any_driver!(pub AnyTransaction<'c>: Transaction<'c, sqlx::Postgres>, Transaction<'c, sqlx::Sqlite>);

macro_rules! driver {
    ($feature:literal, $driver:ident) => {
        #[cfg(feature = $feature)]
        impl Database for sqlx::$driver {}

        #[cfg(feature = $feature)]
        impl Driver for sqlx::$driver {
            fn erase_pool(pool: Pool<Self>) -> AnyPool {
                AnyPool::$driver(pool)
            }

            fn erase_connection(connection: &mut Self::Connection) -> AnyConnection<'_> {
                AnyConnection::$driver(connection)
            }

            fn transaction<'a, 'c>(tx: &'a mut AnyTransaction<'c>) -> Option<&'a mut Transaction<'c, Self>> {
                match tx {
                    AnyTransaction::$driver(tx) => Some(tx),
                    #[allow(unreachable_patterns, reason = "reachable with both drivers")]
                    _ => None,
                }
            }
        }
    };
}

driver!("postgres", Postgres);
driver!("sqlite", Sqlite);
