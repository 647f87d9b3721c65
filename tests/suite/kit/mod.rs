//! The test kit, as a user would use it: each file is compiled for PostgreSQL and for SQLite in memory.
#![allow(clippy::duplicate_mod)]

mod sqlx_test;

macro_rules! suite {
    ($name:ident, $driver:ty, $database:expr) => {
        #[path = "."]
        mod $name {
            type Db = $driver;

            /// An empty database, and what keeps it.
            async fn database() -> (sqlx::Pool<Db>, impl Sized) {
                $database
            }

            mod clock;
            mod deliveries;
            mod faults;
            mod published;
            mod shop;
        }
    };
}

suite!(postgres, sqlx::Postgres, {
    let database = crate::support::TestDatabase::<Db>::new().await;
    (database.pool.clone(), database)
});
suite!(memory, sqlx::Sqlite, (omnibox::testing::memory().await, ()));
