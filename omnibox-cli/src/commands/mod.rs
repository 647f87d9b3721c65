//! The subcommands.

mod clear;
mod control;
mod doctor;
mod erase;
mod history;
mod import;
mod log;
mod migrate;
mod relay;
mod retention;
mod rewind;
mod status;
mod stored;
mod topics;
mod why;

use clap::CommandFactory as _;
use serde_json::json;

use self::clear::Change;
use crate::{arguments::Arguments, console::Console, failure::Failure};

#[derive(clap::Subcommand)]
pub(crate) enum Subcommand {
    /// Show each relay's backlog, and what each relay and group has stored
    Status(status::Status),
    /// Say where a key's events are, what holds them, and how to clear that
    Why(why::Why),
    /// List stored messages: waiting, dead and unhandled
    List(stored::List),
    /// Show a stored message with its payload and each attempt's error
    Show(stored::Show),
    /// Have stored messages run again, with a full budget of attempts
    Retry(clear::Clear),
    /// Delete stored messages for good, which lets their keys move on
    Discard(clear::Clear),
    /// List the latest events in the log
    Events(log::Events),
    /// Print events as they commit, until SIGINT or SIGTERM
    Follow(log::Follow),
    /// Have a relay send events of the log again; consumers deduplicate them
    Replay(log::Replay),
    /// Stop a relay or a group on every replica, until it is resumed
    Pause(control::Pause),
    /// Let a paused relay or group run again
    Resume(control::Resume),
    /// Have a paused group handle its topics again, to rebuild a projection
    Rewind(rewind::Rewind),
    /// Forget a relay or a group that is no longer used
    Retire(control::Retire),
    /// Delete every stored payload and error of a key
    Erase(erase::Erase),
    /// List who has done what, and when
    History(history::History),
    /// Check the migrations, grants, durability, relays and topics
    Doctor(doctor::Doctor),
    /// Show or set how long events and idempotency keys are kept
    Retention(retention::Retention),
    /// List, declare and create topics
    Topics(topics::Topics),
    /// Create or upgrade the tables; safe from many processes at once
    Migrate(migrate::Migrate),
    /// Carry committed events to Kafka until SIGINT or SIGTERM
    Relay(relay::Relay),
    /// Take over from another library
    #[command(subcommand)]
    Import(import::Import),
    /// Print the script that gives a shell completions
    Completions { shell: clap_complete::Shell },
}

impl Subcommand {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        match self {
            Self::Status(command) => command.run(console).await,
            Self::Why(command) => command.run(console).await,
            Self::List(command) => command.run(console).await,
            Self::Show(command) => command.run(console).await,
            Self::Retry(command) => command.run(Change::Retry, console).await,
            Self::Discard(command) => command.run(Change::Discard, console).await,
            Self::Events(command) => command.run(console).await,
            Self::Follow(command) => command.run(console).await,
            Self::Replay(command) => command.run(console).await,
            Self::Pause(command) => command.run(console).await,
            Self::Resume(command) => command.run(console).await,
            Self::Rewind(command) => command.run(console).await,
            Self::Retire(command) => command.run(console).await,
            Self::Erase(command) => command.run(console).await,
            Self::History(command) => command.run(console).await,
            Self::Doctor(command) => command.run(console).await,
            Self::Retention(command) => command.run(console).await,
            Self::Topics(command) => command.run(console).await,
            Self::Migrate(command) => command.run(console).await,
            Self::Relay(command) => command.run(console).await,
            Self::Import(command) => command.run(console).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "omnibox", &mut script);
                let script = String::from_utf8_lossy(&script);
                console.answer(json!({"script": script}), || script.lines())
            }
        }
    }
}
