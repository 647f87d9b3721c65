//! Creates and upgrades the tables. The versions are kept in our own schema, apart from the host's.

use super::{Store, Tx, database::Dialect, is_deadlock, transact};
use crate::{Error, Result};

/// Each version's SQL for PostgreSQL and for SQLite.
const MIGRATIONS: &[(&str, &str)] = &[
    (
        concat!(
            include_str!("../../../migrations/postgres/0001_initial.sql"),
            include_str!("../../../migrations/postgres/0001_partitioning.sql")
        ),
        include_str!("../../../migrations/sqlite/0001_initial.sql"),
    ),
    (
        concat!(
            include_str!("../../../migrations/postgres/0002_groups.sql"),
            include_str!("../../../migrations/postgres/0002_topics.sql"),
            include_str!("../../../migrations/postgres/0002_deferred.sql"),
            include_str!("../../../migrations/postgres/0002_publishing.sql"),
            include_str!("../../../migrations/postgres/0002_upkeep.sql")
        ),
        concat!(
            include_str!("../../../migrations/sqlite/0002_groups.sql"),
            include_str!("../../../migrations/sqlite/0002_topics.sql"),
            include_str!("../../../migrations/sqlite/0002_deferred.sql"),
            include_str!("../../../migrations/sqlite/0002_publishing.sql")
        ),
    ),
];

const MOST_TRIES: usize = 10;
const CREATE_MIGRATIONS: &str = "CREATE TABLE IF NOT EXISTS omnibox.migrations (version integer PRIMARY KEY)";

impl Store {
    /// Applies what is pending, and says how much that was. With nothing pending it needs no right to create.
    pub(crate) async fn migrate(&self) -> Result<usize> {
        // Running services lock the same tables in other orders, and PostgreSQL may choose either side to give way.
        for _ in 1..MOST_TRIES {
            match self.try_to_migrate().await {
                Err(error) if anyhow::Chain::new(&error).any(is_deadlock) => {}
                migrated => return migrated,
            }
        }
        self.try_to_migrate().await
    }

    async fn try_to_migrate(&self) -> Result<usize> {
        transact!(self, Schema, |tx| {
            tx.lock_schema().await?;
            let applied = match tx.applied_migrations().await? {
                Some(applied) => applied,
                None => tx.create_migrations_table().await.map(|()| 0)?,
            };
            for migration in self.migrations_after(applied) {
                tx.script(migration).await?;
            }
            MIGRATIONS.len().saturating_sub(applied)
        })
    }

    /// The SQL of each migration after these, with the statement that records it.
    fn migrations_after(&self, applied: usize) -> impl Iterator<Item = String> {
        let (dialect, prefix) = (self.0.dialect, self.schema().prefix(self.0.dialect));
        (1..).zip(MIGRATIONS).skip(applied).map(move |(version, (postgres, sqlite))| {
            let sql = match dialect {
                Dialect::Postgres => postgres.replace("omnibox.", &prefix),
                Dialect::Sqlite => sqlite.replace("omnibox_", &prefix),
            };
            format!("{sql}\nINSERT INTO {prefix}migrations (version) VALUES ({version});\n")
        })
    }

    /// What [`Self::migrate`] would run on tables that have had this many migrations.
    pub(crate) fn migration_sql(&self, applied: usize) -> String {
        let mut sql = String::new();
        if applied == 0 {
            if self.is_postgres() {
                sql += &format!("CREATE SCHEMA IF NOT EXISTS \"{}\";\n", self.schema().name());
            }
            sql += &format!("{};\n\n", self.schema().render(self.0.dialect, CREATE_MIGRATIONS));
        }
        sql.extend(self.migrations_after(applied));
        sql
    }

    pub(crate) async fn applied_migrations(&self) -> Result<usize> {
        transact!(self, Report, |tx| tx.applied_migrations().await?.unwrap_or(0))
    }

    /// Returns whether that changed anything.
    pub(crate) async fn partition_log(&self, size: u64) -> Result<bool> {
        if !self.is_postgres() {
            return Err(Error::setup("only PostgreSQL can partition the log"));
        }
        let size = i64::try_from(size).unwrap_or(i64::MAX);
        transact!(self, Schema, |tx| tx.query("SELECT omnibox.partition_log($1)").bind(size).value().await?)
    }

    /// Newer tables are accepted: during a rolling deploy the old binary still runs on them.
    pub(crate) async fn ensure_migrated(&self) -> Result<()> {
        if self.applied_migrations().await? < MIGRATIONS.len() {
            return Err(Error::NotMigrated { schema: self.schema().name().into() });
        }
        self.learn_encoding().await
    }
}

impl Tx<'_> {
    /// One at a time migrates, prunes the log, moves due events into it or registers a relay. The lock ends
    /// with the transaction.
    pub(super) async fn lock_schema(&mut self) -> sqlx::Result<()> {
        if !self.store.is_postgres() {
            return Ok(());
        }
        let name = format!("omnibox {}", self.store.schema().name());
        self.query("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))").bind(name).run().await
    }

    async fn applied_migrations(&mut self) -> sqlx::Result<Option<usize>> {
        let exists = if self.store.is_postgres() {
            "SELECT 1 FROM pg_tables WHERE schemaname = $1 AND tablename = 'migrations'"
        } else {
            "SELECT 1 FROM sqlite_schema WHERE name = $1 || '_migrations'"
        };
        let name = self.store.schema().name();
        if self.query(exists).bind(name).count().await? == 0 {
            return Ok(None);
        }
        self.query("SELECT version FROM omnibox.migrations").count().await.map(Some)
    }

    async fn create_migrations_table(&mut self) -> Result<()> {
        let name = self.store.schema().name();
        // `IF NOT EXISTS` would ask for the right to create schemas even where an administrator made this one.
        if self.store.is_postgres()
            && self.query("SELECT 1 FROM pg_namespace WHERE nspname = $1").bind(name).count().await? == 0
        {
            self.create_schema(name).await?;
        }
        Ok(self.query(CREATE_MIGRATIONS).run().await?)
    }

    /// A schema that is named like the role comes first in the default search path. The host's statements
    /// would then find our tables, or make new ones, in place of its own.
    async fn create_schema(&mut self, name: &str) -> Result<()> {
        let hosts_tables = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() LIMIT 1";
        let had_tables = self.query(hosts_tables).count().await?;
        self.script(format!("CREATE SCHEMA \"{name}\"")).await?;
        if self.query(hosts_tables).count().await? < had_tables {
            return Err(Error::setup(format!(
                "a schema `{name}` would come before the existing tables in this role's search_path: choose \
                 another schema, or run `ALTER ROLE CURRENT_USER SET search_path = public`"
            )));
        }
        Ok(())
    }
}
