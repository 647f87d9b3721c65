//! The command line.

use std::io::Write as _;

use clap::{
    Parser,
    error::{ContextKind, ContextValue, ErrorKind},
};

use crate::{commands::Subcommand, database::DatabaseArguments};

/// Looks into the tables of omnibox, clears what is stuck, and relays events to Kafka.
#[derive(Parser)]
#[command(name = "omnibox", version, after_help = crate::failure::EXIT_CODES)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub subcommand: Subcommand,
    /// Answer in one line of JSON; errors and logs too
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
    /// Record changes under this name [default: USER@HOST]
    #[arg(long = "as", global = true, value_name = "NAME", help_heading = "Output")]
    pub actor: Option<String>,
    #[command(flatten)]
    pub database: DatabaseArguments,
}

impl Arguments {
    /// Exits on a mistake, and after `--help` or `--version`.
    pub(crate) fn read() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            let error = without_values(error);
            if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") {
                let message = error.render().to_string();
                let line = crate::text::json(&serde_json::json!({"error": message.trim_start_matches("error: ").trim_end(), "code": 2}));
                let _ = writeln!(std::io::stderr(), "{line}");
                std::process::exit(2);
            }
            error.exit()
        })
    }
}

/// clap quotes what it refuses, and a URL or a property in the wrong place may hold a password.
fn without_values(mut error: clap::Error) -> clap::Error {
    let quoted = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => ContextKind::InvalidValue,
    };
    let Some(ContextValue::String(text)) = error.get(quoted) else { return error };
    let is_word = text.chars().all(|letter| letter.is_ascii_lowercase() || letter == '-');
    let harmless = match quoted {
        ContextKind::InvalidArg => text.starts_with('-') && (is_word || text.len() == 2),
        ContextKind::InvalidSubcommand => is_word,
        _ => {
            let secret = |name: &ContextValue| {
                ["-X", "--kafka", "--map", "--database"]
                    .iter()
                    .any(|start| name.to_string().starts_with(start))
            };
            let plain =
                text.chars().all(|letter| letter.is_ascii_alphanumeric() || " .:+-_".contains(letter));
            text.is_empty() || (plain && !error.get(ContextKind::InvalidArg).is_none_or(secret))
        }
    };
    if !harmless {
        error.insert(quoted, ContextValue::String("<hidden>".into()));
        error.remove(ContextKind::Suggested);
    }
    error
}
