//! The `omnibox` command.

mod arguments;
mod commands;
mod database;
mod failure;
mod kafka;
mod logging;

use std::process::ExitCode;

use self::arguments::{Arguments, Subcommand};

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { database, subcommand } = Arguments::read();
    logging::start();
    let result = match subcommand {
        Subcommand::Migrate(migrate) => database.run(migrate).await,
        Subcommand::Relay(relay) => database.run(relay).await,
        Subcommand::Import(import) => database.run(import).await,
    };
    result.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
