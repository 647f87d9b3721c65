//! `omnibox migrate`

use serde_json::json;

use crate::{console::Console, database::Open, failure::Failure, text};

#[derive(clap::Args)]
pub(crate) struct Migrate {
    /// Print the SQL that is pending, and run none of it
    #[arg(long)]
    print: bool,
    /// Print what follows this many migrations, without connecting; 0 is all
    #[arg(long, value_name = "COUNT", requires = "print")]
    after: Option<usize>,
    /// Make the log a partitioned table, with this many events in each partition [default: 10000000]
    #[arg(long, value_name = "EVENTS", num_args = 0..=1, default_missing_value = "10000000",
        value_parser = clap::value_parser!(u64).range(1000..=1_000_000_000_000), conflicts_with = "print")]
    partition_log: Option<u64>,
}

impl Migrate {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let open = match (self.print, self.after) {
            (false, _) => Open::OrCreate,
            (true, None) => Open::Existing,
            (true, Some(_)) => Open::Never,
        };
        let admin = console.equip(console.database.admin(&console.settings, open).await?);
        if self.print {
            let applied = match self.after {
                Some(applied) => applied,
                None => admin.applied_migrations().await?,
            };
            let sql = admin.migration_sql(applied);
            if sql.is_empty() {
                tracing::info!("nothing is pending");
            }
            return console.answer(json!({"sql": sql}), || sql.lines());
        }
        let (applied, schema) = (admin.migrate().await?, console.database.schema(&console.settings));
        let partitioned = match self.partition_log {
            Some(size) => Some(admin.partition_log(size).await?),
            None => None,
        };
        console.answer(json!({"schema": schema, "applied": applied, "partitions_added": partitioned}), || {
            let done = if applied == 0 {
                "nothing to apply".into()
            } else {
                format!("applied {}", text::count(applied as u64, "migration"))
            };
            let log = self
                .partition_log
                .map(|size| format!("the log is partitioned, with {size} events in each new partition"));
            [format!("{done}; schema `{schema}` is up to date")].into_iter().chain(log)
        })
    }
}
