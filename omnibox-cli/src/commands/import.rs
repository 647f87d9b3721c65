//! `omnibox import`

use std::io::{Write as _, stdout};

use omnibox::{Admin, Database, OmniBoxInbox, Settings};
use sqlx::Pool;

use super::Command;
use crate::{failure::Failure, kafka::TopicArguments};

#[derive(clap::Subcommand)]
pub(crate) enum Import {
    /// Mark what a stopped omni-box consumer has completed, so that none of it runs again
    OmniBox {
        /// The group that takes over
        #[arg(long)]
        group: String,
        /// The `consumer_group` of omni-box's rows [default: the group]
        #[arg(long, value_name = "NAME")]
        consumer_group: Option<String>,
        /// omni-box's inbox table, as NAME or SCHEMA.NAME
        #[arg(long, value_name = "NAME", default_value = "inbox_events")]
        table: String,
        #[command(flatten)]
        topics: TopicArguments,
    },
}

impl Command for Import {
    async fn run<DB: Database>(
        self,
        pool: Pool<DB>,
        schema: &str,
        settings: &Settings,
    ) -> Result<(), Failure> {
        let Self::OmniBox { group, consumer_group, table, topics } = self;
        let inbox = OmniBoxInbox::new(consumer_group.as_ref().unwrap_or(&group))
            .table(table)
            .topics_as_in(topics.apply(settings.kafka_at("")));
        let imported = Admin::in_schema(pool, schema)?.import_omni_box(&group, &inbox).await?;
        // The work is committed, so a closed pipe is no failure.
        let _ = writeln!(stdout(), "completed rows marked for group `{group}`: {}", imported.rows);
        for topic in imported.topics {
            let _ = writeln!(
                stdout(),
                "some are known by their offset in the topic that handlers call `{topic}`"
            );
        }
        Ok(())
    }
}
