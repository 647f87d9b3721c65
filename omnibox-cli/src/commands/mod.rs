//! One file for each subcommand.

mod import;
mod migrate;
mod relay;

pub(crate) use import::Import;
pub(crate) use migrate::Migrate;
use omnibox::{Database, Settings};
pub(crate) use relay::Relay;
use sqlx::Pool;

use crate::failure::Failure;

/// A subcommand, written once for both databases.
pub(crate) trait Command {
    /// Whether a missing SQLite file is created. For most commands it means a mistyped path.
    const CREATES_FILE: bool = false;

    async fn run<DB: Database>(
        self,
        pool: Pool<DB>,
        schema: &str,
        settings: &Settings,
    ) -> Result<(), Failure>;
}
