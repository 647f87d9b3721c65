//! A fresh database for each run, copied from one that is prepared once.

use anyhow::{Result, ensure};
use omnibox::Admin;
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool};
use url::Url;
use uuid::Uuid;

/// A throwaway server, through the database that it came with.
#[derive(Clone)]
pub(crate) struct Server(Database);

impl Server {
    pub(crate) async fn connect(url: &str) -> Result<Self> {
        let server = Database::open(url.parse()?).await?;
        for name in ["fsync", "synchronous_commit"] {
            ensure!(server.setting(name).await? == "on", "the server must run with {name} on");
        }
        Ok(Self(server))
    }

    pub(crate) async fn version(&self) -> Result<String> {
        self.0.setting("server_version").await
    }

    /// A starting state: omnibox's tables, these others, and what `fill` puts in them, vacuumed.
    pub(crate) async fn template(
        &self,
        tables: &[&str],
        fill: impl AsyncFnOnce(&Database) -> Result<()>,
    ) -> Result<Template> {
        let database = self.copy("template0").await?;
        Admin::new(database.pool.clone()).migrate().await?;
        for table in tables {
            database.execute(table).await?;
        }
        fill(&database).await?;
        database.execute("VACUUM (FREEZE, ANALYZE)").await?;
        database.pool.close().await;
        Ok(Template { server: self.clone(), name: database.name().into() })
    }

    /// Copying files ends in a checkpoint, so no run pays for the writes of its set-up.
    async fn copy(&self, template: &str) -> Result<Database> {
        let name = format!("bench_{}", Uuid::new_v4().simple());
        self.0.execute(&format!("CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY")).await?;
        let mut url = self.0.url.clone();
        url.set_path(&name);
        Database::open(url).await
    }
}

pub(crate) struct Template {
    server: Server,
    name: String,
}

impl Template {
    /// Lends a copy, and drops it, so that no later run shares the machine with its autovacuum.
    pub(crate) async fn with_copy<T>(&self, run: impl AsyncFnOnce(&Database) -> Result<T>) -> Result<T> {
        let database = self.server.copy(&self.name).await?;
        let result = run(&database).await?;
        database.pool.close().await;
        self.server.0.execute(&format!("DROP DATABASE {} WITH (FORCE)", database.name())).await?;
        Ok(result)
    }
}

#[derive(Clone)]
pub(crate) struct Database {
    pub url: Url,
    /// With sqlx's defaults: up to 10 connections.
    pub pool: PgPool,
}

impl Database {
    async fn open(url: Url) -> Result<Self> {
        Ok(Self { pool: PgPool::connect(url.as_str()).await?, url })
    }

    /// A connection from outside the pool.
    pub(crate) async fn connect(&self) -> Result<PgConnection> {
        Ok(PgConnection::connect(self.url.as_str()).await?)
    }

    pub(crate) async fn execute(&self, sql: &str) -> Result<()> {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.pool).await?;
        Ok(())
    }

    /// The rows of a table, and the distinct values of one column.
    pub(crate) async fn count(&self, table: &str, column: &str) -> Result<(u64, u64)> {
        let sql = AssertSqlSafe(format!("SELECT count(*), count(DISTINCT {column}) FROM {table}"));
        let (rows, distinct): (i64, i64) = sqlx::query_as(sql).fetch_one(&self.pool).await?;
        Ok((rows.unsigned_abs(), distinct.unsigned_abs()))
    }

    pub(crate) async fn check_each_once(&self, table: &str, column: &str, expected: u64) -> Result<()> {
        let (rows, distinct) = self.count(table, column).await?;
        ensure!(
            rows == expected && distinct == expected,
            "{table} has {rows} rows for {distinct} events, and should have one for each of {expected}"
        );
        Ok(())
    }

    async fn setting(&self, name: &str) -> Result<String> {
        Ok(sqlx::query_scalar("SELECT current_setting($1)").bind(name).fetch_one(&self.pool).await?)
    }

    fn name(&self) -> &str {
        self.url.path().trim_start_matches('/')
    }
}
