//! `omnibox import`

use omnibox::admin::OmniBoxInbox;

use crate::{console::Console, failure::Failure, kafka::TopicArguments};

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

impl Import {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let Self::OmniBox { group, consumer_group, table, topics } = self;
        let inbox = OmniBoxInbox::new(consumer_group.as_ref().unwrap_or(&group))
            .table(table)
            .topics_as_in(topics.apply(console.settings.kafka_at("")));
        let imported = console.admin().await?.import_omni_box(&group, &inbox).await?;
        console.answer(&imported, || {
            let by_offset =
                |topic| format!("some are known by their offset in the topic that handlers call `{topic}`");
            [format!("completed rows marked for group `{group}`: {}", imported.rows)]
                .into_iter()
                .chain(imported.topics.iter().map(by_offset))
        })
    }
}
