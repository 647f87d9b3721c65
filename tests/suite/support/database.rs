//! An empty database of either kind, removed when the test ends.

use std::any::Any;

use omnibox::Database;
use sqlx::{
    AssertSqlSafe, ConnectOptions as _, Pool, Postgres, Sqlite,
    pool::PoolOptions,
    postgres::PgConnectOptions,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous},
};
use uuid::Uuid;

pub(crate) struct TestDatabase<DB: TestDriver> {
    pub pool: Pool<DB>,
    pub url: String,
    _remove_on_drop: Box<dyn Any>,
}

impl<DB: TestDriver> TestDatabase<DB> {
    pub(crate) async fn new() -> Self {
        let (url, remove_on_drop) = DB::create().await;
        Self { pool: DB::pool(&url, PoolOptions::new()), url, _remove_on_drop: remove_on_drop }
    }

    /// One that is there already, on a server of the test's own.
    pub(crate) fn at(url: &str) -> Self {
        Self { pool: DB::pool(url, PoolOptions::new()), url: url.into(), _remove_on_drop: Box::new(()) }
    }
}

/// What the tests need of a driver, free of sqlx's bounds.
pub(crate) trait TestDriver: Database {
    /// The column of ids that count up.
    const SERIAL: &str;
    /// How a table of the default schema is named.
    const PREFIX: &str;

    async fn create() -> (String, Box<dyn Any>);
    fn pool(url: &str, options: PoolOptions<Self>) -> Pool<Self>;
    fn execute(
        connection: &mut Self::Connection,
        sql: String,
    ) -> impl Future<Output = sqlx::Result<()>> + Send;
    async fn pairs(pool: &Pool<Self>, sql: String) -> Vec<(String, i64)>;
}

macro_rules! queries {
    () => {
        async fn execute(connection: &mut Self::Connection, sql: String) -> sqlx::Result<()> {
            sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await.map(drop)
        }

        async fn pairs(pool: &Pool<Self>, sql: String) -> Vec<(String, i64)> {
            sqlx::query_as(AssertSqlSafe(sql)).fetch_all(pool).await.unwrap()
        }
    };
}

impl TestDriver for Postgres {
    const SERIAL: &str = "bigserial";
    const PREFIX: &str = "omnibox.";

    async fn create() -> (String, Box<dyn Any>) {
        let name = format!("omnibox_test_{}", Uuid::new_v4().simple());
        on_server(format!("CREATE DATABASE {name}")).await;
        (server().database(&name).to_url_lossy().into(), Box::new(DropDatabase(name)))
    }

    fn pool(url: &str, options: PoolOptions<Self>) -> Pool<Self> {
        options.connect_lazy(url).unwrap()
    }

    queries!();
}

impl TestDriver for Sqlite {
    const SERIAL: &str = "integer";
    const PREFIX: &str = "omnibox_";

    async fn create() -> (String, Box<dyn Any>) {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite://{}?mode=rwc", folder.path().join("test.db").display());
        let options: SqliteConnectOptions = url.parse().unwrap();
        options.journal_mode(SqliteJournalMode::Wal).connect().await.unwrap();
        (url, Box::new(folder))
    }

    fn pool(url: &str, options: PoolOptions<Self>) -> Pool<Self> {
        let file: SqliteConnectOptions = url.parse().unwrap();
        options.connect_lazy_with(file.synchronous(SqliteSynchronous::Off).busy_timeout(super::PATIENCE))
    }

    queries!();
}

fn server() -> PgConnectOptions {
    let url = std::env::var("OMNIBOX_TEST_DATABASE_URL");
    url.expect("run the tests with `scripts/test`, or set OMNIBOX_TEST_DATABASE_URL").parse().unwrap()
}

async fn on_server(sql: String) {
    Postgres::execute(&mut server().connect().await.unwrap(), sql).await.unwrap();
}

struct DropDatabase(String);

impl Drop for DropDatabase {
    fn drop(&mut self) {
        let sql = format!("DROP DATABASE {} WITH (FORCE)", self.0);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        // The test's own runtime cannot be blocked on from inside.
        let _ = std::thread::spawn(move || runtime.block_on(on_server(sql))).join();
    }
}
