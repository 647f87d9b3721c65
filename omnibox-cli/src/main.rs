//! The `omnibox` command.

mod arguments;
mod commands;
mod console;
mod database;
mod failure;
mod filters;
mod kafka;
mod logging;
mod probes;
mod render;
mod text;

use std::process::ExitCode;

use self::{arguments::Arguments, console::Console};

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { subcommand, database, json, actor } = Arguments::read();
    logging::start(json);
    let run = async { subcommand.run(&Console::new(database, json, actor)?).await };
    Box::pin(run).await.map_or_else(|failure| failure.report(json), |()| ExitCode::SUCCESS)
}
