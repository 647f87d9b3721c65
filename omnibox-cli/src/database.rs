//! From a URL to a pool that is known to work.

use std::{io, time::Duration};

use omnibox::{Admin, Database, Outbox, Settings};
use sqlx::{
    ConnectOptions as _, Connection, Pool, Postgres, Sqlite, pool::PoolOptions, postgres::PgConnectOptions,
    sqlite::SqliteConnectOptions,
};

use crate::{failure::Failure, logging};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

/// Not `Debug`: the URL may hold a password.
#[derive(clap::Args)]
#[command(next_help_heading = "Database")]
pub(crate) struct DatabaseArguments {
    /// postgres://USER:PASSWORD@HOST/NAME or sqlite:PATH
    #[arg(long, global = true, value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
    /// The schema that holds the tables; in SQLite, their prefix [default: OMNIBOX_SCHEMA, or omnibox]
    #[arg(long, global = true, value_name = "NAME")]
    schema: Option<String>,
}

/// Whether to make sure of the database first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Open {
    /// For most commands a missing SQLite file means a mistyped path.
    Existing,
    OrCreate,
    /// Only the URL's kind matters.
    Never,
}

/// Work that is written once for both databases.
pub(crate) trait WithPool {
    type Output;

    async fn with<DB: Database>(
        self,
        pool: Pool<DB>,
        schema: &str,
        settings: &Settings,
    ) -> Result<Self::Output, Failure>;
}

struct MakeAdmin;

impl WithPool for MakeAdmin {
    type Output = Admin;

    async fn with<DB: Database>(self, pool: Pool<DB>, schema: &str, _: &Settings) -> Result<Admin, Failure> {
        Ok(Admin::in_schema(pool, schema)?)
    }
}

impl DatabaseArguments {
    pub(crate) async fn admin(&self, settings: &Settings, open: Open) -> Result<Admin, Failure> {
        self.run(settings, open, MakeAdmin).await
    }

    pub(crate) async fn run<W: WithPool>(
        &self,
        settings: &Settings,
        open: Open,
        work: W,
    ) -> Result<W::Output, Failure> {
        // Checks the name before a file is created for it.
        Outbox::in_schema(self.schema(settings))?;
        let url = self.database_url.as_deref().unwrap_or_default();
        match url.split_once(':') {
            Some(("postgres" | "postgresql", rest)) if rest.starts_with("//") => {
                let options = postgres_options(url)?;
                let pool = pool::<Postgres>(postgres_place(&options), options, open).await?;
                work.with(pool, self.schema(settings), settings).await
            }
            Some(("sqlite", _)) => {
                let mut options = sqlite_options(url)?;
                if open == Open::OrCreate {
                    options = options.create_if_missing(true);
                }
                let place = format!("the SQLite file {}", options.get_filename().display());
                work.with(pool::<Sqlite>(place, options, open).await?, self.schema(settings), settings).await
            }
            _ if url.is_empty() => Err(Failure::NoDatabase),
            _ => Err(Failure::url("it must begin with postgres://, postgresql:// or sqlite:")),
        }
    }

    /// The arguments that name the same schema again.
    pub(crate) fn schema_flag(&self) -> impl Iterator<Item = &str> {
        self.schema.iter().flat_map(|schema| ["--schema", schema])
    }

    pub(crate) fn schema<'a>(&'a self, settings: &'a Settings) -> &'a str {
        self.schema.as_deref().unwrap_or(settings.schema())
    }
}

async fn pool<DB: Database>(
    place: String,
    options: <DB::Connection as Connection>::Options,
    open: Open,
) -> Result<Pool<DB>, Failure> {
    // Searching a whole table is slow, and no news.
    let options = options.disable_statement_logging();
    if open != Open::Never {
        // A pool would retry a refused connection until its timeout, and then report only that.
        let probe = async { options.connect().await?.close().await };
        tokio::time::timeout(CONNECT_DEADLINE, probe)
            .await
            .unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
            .map_err(|cause| Failure::Unreachable { place, cause })?;
    }
    Ok(PoolOptions::<DB>::new().connect_lazy_with(options))
}

fn postgres_options(url: &str) -> Result<PgConnectOptions, Failure> {
    // A bare `/`, `?` or `#` ends the password early. Its parts would be taken for the port and the
    // database's name, which errors quote.
    if url.splitn(4, ['/', '?', '#']).nth(3).is_some_and(|after_host| after_host.contains('@')) {
        return Err(Failure::url("percent-encode `/`, `?` and `#` in the password, and `@` after the host"));
    }
    // sqlx logs a parameter or a line of .pgpass that it cannot use, with its value.
    logging::without_fields(|| url.parse()).map_err(Failure::url)
}

fn postgres_place(options: &PgConnectOptions) -> String {
    match options.get_socket() {
        Some(folder) => format!("PostgreSQL at {}", folder.display()),
        None => format!("PostgreSQL at {}:{}", options.get_host(), options.get_port()),
    }
}

fn sqlite_options(url: &str) -> Result<SqliteConnectOptions, Failure> {
    let options: SqliteConnectOptions = url.parse().map_err(Failure::url)?;
    if options.get_filename().as_os_str().is_empty()
        || url.contains(":memory:")
        || url.contains("mode=memory")
    {
        return Err(Failure::url("it must name a file: no other process could see a database in memory"));
    }
    Ok(options)
}
