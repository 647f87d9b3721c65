//! `omnibox retry` and `omnibox discard`

use omnibox::Admin;
use serde_json::json;

use crate::{
    console::{Caution, Console},
    failure::Failure,
    filters::MessageFilter,
    render, text,
};

/// Messages that are listed before the question.
const SHOWN: usize = 5;

#[derive(clap::Args)]
#[command(after_help = "A filter without --state takes only dead messages.")]
pub(crate) struct Clear {
    /// Messages, as `list` and `why` number them
    #[arg(required_unless_present = "filter")]
    numbers: Vec<i64>,
    #[command(flatten)]
    caution: Caution,
    #[command(flatten)]
    filter: MessageFilter,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Retry,
    Discard,
}

impl Clear {
    pub(crate) async fn run(self, change: Change, console: &Console) -> Result<(), Failure> {
        let (mut which, admin) = (self.filter.messages()?, console.admin().await?);
        if !self.numbers.is_empty() {
            which = which.numbers(self.numbers);
        }
        // What comes while the operator reads the question is not agreed to.
        which = which.or_dead().up_to(admin.highest_number().await?);
        let apply = async |admin: &Admin| match change {
            Change::Retry => admin.retry(which.clone()).await,
            Change::Discard => admin.discard(which.clone()).await,
        };

        let (dry_run, mut count) = (self.caution.dry_run, 1);
        if dry_run || change == Change::Discard {
            count = apply(&admin.dry_run()).await?;
        }
        if !dry_run && count > 0 {
            if change == Change::Discard {
                let first = admin.messages(which.clone(), SHOWN).await?;
                console.preview(&self.caution, render::message_table(first.iter().map(render::message_row)));
                console.confirm(
                    &self.caution,
                    &format!("delete {} for good ({which})", text::count(count, "message")),
                )?;
            }
            count = match change {
                Change::Discard if !self.caution.yes => admin.discard_at_most(which.clone(), count).await?,
                _ => apply(&admin).await?,
            };
        }
        if count == 0 {
            let exists = change == Change::Retry && !admin.messages(which.clone(), 1).await?.is_empty();
            return Err(Failure::NotFound(match exists {
                true => "there is nothing to retry: these only wait behind an earlier message of their key, which `omnibox why` names".into(),
                false => format!("no such message is stored ({which})"),
            }));
        }
        let done = match (change, dry_run) {
            (Change::Retry, true) => "would retry",
            (Change::Retry, false) => "will retry",
            (Change::Discard, true) => "would discard",
            (Change::Discard, false) => "discarded",
        };
        console.answer(json!({"messages": count, "dry_run": dry_run}), || {
            [format!("{done} {}", text::count(count, "message"))]
        })
    }
}
