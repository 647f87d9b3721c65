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

macro_rules! any_driver {
    ($name:ident $(<$life:lifetime>)?: $postgres:ty, $sqlite:ty) => {
        pub enum $name $(<$life>)? {
            #[cfg(feature = "postgres")]
            Postgres($postgres),
            #[cfg(feature = "sqlite")]
            Sqlite($sqlite),
        }
    };
}

any_driver!(AnyPool: sqlx::PgPool, sqlx::SqlitePool);
any_driver!(AnyPooled: PoolConnection<sqlx::Postgres>, PoolConnection<sqlx::Sqlite>);
any_driver!(AnyConnection<'a>: &'a mut sqlx::PgConnection, &'a mut sqlx::SqliteConnection);
any_driver!(AnyTransaction<'c>: Transaction<'c, sqlx::Postgres>, Transaction<'c, sqlx::Sqlite>);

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
