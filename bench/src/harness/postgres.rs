//! A fresh database for each run, copied from one that is prepared once.

use std::{cell::Cell, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::future::LocalBoxFuture;
use omnibox::Admin;
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool};
use tokio::sync::OnceCell;
use url::Url;
use uuid::Uuid;

use super::{check_each_once, proxy::Proxy};

/// A throwaway server, through the database that it came with.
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

    /// A starting state: omnibox's tables, these others, and what `fill` puts in them, vacuumed. It is prepared on
    /// first use, so a contender that is not picked costs nothing.
    pub(crate) fn template<'a>(
        &'a self,
        tables: &'a [&str],
        fill: impl AsyncFnOnce(&Database) -> Result<()> + 'a,
    ) -> Template<'a> {
        let prepare = async move {
            let database = self.copy("template0").await?;
            Admin::new(database.pool.clone()).migrate().await?;
            for table in tables {
                database.execute(table).await?;
            }
            fill(&database).await?;
            database.execute("VACUUM (FREEZE, ANALYZE)").await?;
            database.pool.close().await;
            Ok(database.name().into())
        };
        Template { server: self, prepare: Cell::new(Some(Box::pin(prepare))), name: OnceCell::new() }
    }

    /// A starting state with no rows.
    pub(crate) fn empty<'a>(&'a self, tables: &'a [&str]) -> Template<'a> {
        self.template(tables, async |_| Ok(()))
    }

    /// Has the server count the statements of connections that `database` takes from now on.
    pub(crate) async fn count_statements(&self, database: &Database) -> Result<()> {
        self.0.execute("CREATE EXTENSION IF NOT EXISTS pg_stat_statements").await?;
        for setting in [
            "compute_query_id = on",
            "pg_stat_statements.track = top",
            "pg_stat_statements.track_utility = on",
        ] {
            self.0.execute(&format!("ALTER DATABASE {} SET {setting}", database.name())).await?;
        }
        Ok(())
    }

    /// How many it has counted.
    /// How many have run: without those that only set a parameter, and with them.
    pub(crate) async fn statements(&self, database: &Database) -> Result<(f64, f64)> {
        let sql = "SELECT sum(calls) FILTER (WHERE query NOT LIKE 'SET %')::float8, sum(calls)::float8
                   FROM pg_stat_statements JOIN pg_database ON oid = dbid WHERE datname = $1";
        Ok(sqlx::query_as(sql).bind(database.name()).fetch_one(&self.0.pool).await?)
    }

    /// Copying files ends in a checkpoint, so no run pays for the writes of its set-up.
    async fn copy(&self, template: &str) -> Result<Database> {
        let name = format!("bench_{}", Uuid::new_v4().simple());
        self.0.execute(&format!("CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY")).await?;
        self.open(&name).await
    }

    async fn open(&self, name: &str) -> Result<Database> {
        let mut url = self.0.url.clone();
        url.set_path(name);
        Database::open(url).await
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.0.execute(&format!("DROP DATABASE {name} WITH (FORCE)")).await
    }
}

pub(crate) struct Template<'a> {
    server: &'a Server,
    prepare: Cell<Option<LocalBoxFuture<'a, Result<String>>>>,
    name: OnceCell<String>,
}

impl Template<'_> {
    /// Lends a copy, and drops it, so that no later run shares the machine with its autovacuum.
    pub(crate) async fn with_copy<T>(&self, run: impl AsyncFnOnce(&Database) -> Result<T>) -> Result<T> {
        let database = self.server.copy(self.name().await?).await?;
        let result = run(&database).await;
        database.pool.close().await;
        self.server.remove(database.name()).await?;
        result
    }

    /// Lends the database itself, where it is too large to copy. Each run finds what the last one left.
    pub(crate) async fn in_place<T>(&self, run: impl AsyncFnOnce(&Database) -> Result<T>) -> Result<T> {
        let database = self.server.open(self.name().await?).await?;
        database.execute("CHECKPOINT").await?;
        let result = run(&database).await;
        database.pool.close().await;
        result
    }

    /// Lends the database itself for one run, and drops it.
    pub(crate) async fn once<T>(self, run: impl AsyncFnOnce(&Database) -> Result<T>) -> Result<T> {
        let result = self.in_place(run).await;
        if let Some(name) = self.name.get() {
            self.server.remove(name).await?;
        }
        result
    }

    async fn name(&self) -> Result<&str> {
        let prepare = async || self.prepare.take().context("the database could not be prepared")?.await;
        Ok(self.name.get_or_try_init(prepare).await?)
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

    /// Lends this database as it would be that much further away.
    pub(crate) async fn at_distance<T>(
        &self,
        round_trip: Duration,
        run: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        if round_trip.is_zero() {
            return run(self).await;
        }
        let proxy = Proxy::start(self.url.port().context("the database's URL has no port")?, round_trip)?;
        let mut url = self.url.clone();
        url.set_port(Some(proxy.port)).ok().context("the database's URL takes no port")?;
        let distant = Self::open(url).await?;
        let result = run(&distant).await;
        distant.pool.close().await;
        result
    }

    /// A connection from outside the pool.
    pub(crate) async fn connect(&self) -> Result<PgConnection> {
        Ok(PgConnection::connect(self.url.as_str()).await?)
    }

    pub(crate) async fn execute(&self, sql: &str) -> Result<()> {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.pool).await?;
        Ok(())
    }

    pub(crate) async fn check_each_once(&self, table: &str, column: &str, expected: u64) -> Result<()> {
        check_each_once(table, column, expected, async |sql| sqlx::query_as(sql).fetch_one(&self.pool).await)
            .await
    }

    async fn setting(&self, name: &str) -> Result<String> {
        Ok(sqlx::query_scalar("SELECT current_setting($1)").bind(name).fetch_one(&self.pool).await?)
    }

    fn name(&self) -> &str {
        self.url.path().trim_start_matches('/')
    }
}
