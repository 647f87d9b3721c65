//! From a URL to a pool that is known to work.

use std::{io, time::Duration};

use omnibox::{Database, Outbox, Settings};
use sqlx::{
    ConnectOptions as _, Connection, Postgres, Sqlite, pool::PoolOptions, postgres::PgConnectOptions,
    sqlite::SqliteConnectOptions,
};

use crate::{commands::Command, failure::Failure, logging};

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

impl DatabaseArguments {
    pub(crate) async fn run<C: Command>(&self, command: C) -> Result<(), Failure> {
        let settings = &Settings::from_env()?;
        // Checks the name before a file is created for it.
        Outbox::in_schema(self.schema(settings))?;
        let url = self.database_url.as_deref().unwrap_or_default();
        match url.split_once(':') {
            Some(("postgres" | "postgresql", rest)) if rest.starts_with("//") => {
                let options = postgres_options(url)?;
                self.run_on::<Postgres>(postgres_place(&options), options, command, settings).await
            }
            Some(("sqlite", _)) => {
                let mut options = sqlite_options(url)?;
                if C::CREATES_FILE {
                    options = options.create_if_missing(true);
                }
                let place = format!("the SQLite file {}", options.get_filename().display());
                self.run_on::<Sqlite>(place, options, command, settings).await
            }
            _ if url.is_empty() => Err(Failure::NoDatabase),
            _ => Err(Failure::url("it must begin with postgres://, postgresql:// or sqlite:")),
        }
    }

    async fn run_on<DB: Database>(
        &self,
        place: String,
        options: <DB::Connection as Connection>::Options,
        command: impl Command,
        settings: &Settings,
    ) -> Result<(), Failure> {
        // A pool would retry a refused connection until its timeout, and then report only that.
        let probe = async { options.connect().await?.close().await };
        tokio::time::timeout(CONNECT_DEADLINE, probe)
            .await
            .unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
            .map_err(|cause| Failure::Unreachable { place, cause })?;
        command
            .run(PoolOptions::<DB>::new().connect_lazy_with(options), self.schema(settings), settings)
            .await
    }

    fn schema<'a>(&'a self, settings: &'a Settings) -> &'a str {
        self.schema.as_deref().unwrap_or(settings.schema())
    }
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
