//! `omnibox migrate`

use std::io::{Write as _, stdout};

use omnibox::{Admin, Database, Settings};
use sqlx::Pool;

use super::Command;
use crate::failure::Failure;

#[derive(clap::Args)]
pub(crate) struct Migrate;

impl Command for Migrate {
    const CREATES_FILE: bool = true;

    async fn run<DB: Database>(self, pool: Pool<DB>, schema: &str, _: &Settings) -> Result<(), Failure> {
        let done = match Admin::in_schema(pool, schema)?.migrate().await? {
            0 => "nothing to apply".into(),
            1 => "applied 1 migration".into(),
            count => format!("applied {count} migrations"),
        };
        // The work is committed, so a closed pipe is no failure.
        let _ = writeln!(stdout(), "{done}; schema `{schema}` is up to date");
        Ok(())
    }
}
