//! `omnibox history`

use crate::{console::Console, failure::Failure, text};

#[derive(clap::Args)]
pub(crate) struct History {
    /// The most to list
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

impl History {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let mut actions = console.admin().await?.actions(self.limit).await?;
        actions.reverse();
        let rows = actions.iter().cloned().map(|each| {
            [text::time(each.at), each.actor, each.kind, each.affected.to_string(), each.subject]
        });
        console.answer(&actions, || text::table(["WHEN", "WHO", "ACTION", "AFFECTED", "SUBJECT"], rows))
    }
}
