//! `omnibox retention`

use std::time::Duration;

use serde_json::json;

use crate::{
    console::{Caution, Console},
    failure::Failure,
    filters, text,
};

#[derive(clap::Args)]
pub(crate) struct Retention {
    /// Keep events that every relay has passed for this long, such as 30d
    #[arg(long, value_name = "AGE", value_parser = filters::age)]
    events: Option<Duration>,
    /// Keep idempotency keys for this long
    #[arg(long, value_name = "AGE", value_parser = filters::age)]
    idempotency_keys: Option<Duration>,
    #[command(flatten)]
    caution: Caution,
}

impl Retention {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let admin = console.admin().await?;
        let before = admin.retention().await?;
        let after = before
            .with_events(self.events.unwrap_or(before.events))
            .with_idempotency_keys(self.idempotency_keys.unwrap_or(before.idempotency_keys));
        let ages = format!(
            "events for {}, and idempotency keys for {}",
            age(after.events),
            age(after.idempotency_keys)
        );
        if after != before && !self.caution.dry_run {
            if after.events < before.events || after.idempotency_keys < before.idempotency_keys {
                console.confirm(&self.caution, &format!("keep {ages}, and delete older ones"))?;
            }
            admin.set_retention(after).await?;
        }
        console.answer(json!(after), || {
            [format!("{} {ages}", if self.caution.dry_run { "would keep" } else { "keeping" })]
        })
    }
}

fn age(age: Duration) -> String {
    const DAY: u64 = 24 * 60 * 60;
    if age.as_secs().is_multiple_of(DAY) { text::count(age.as_secs() / DAY, "day") } else { text::span(age) }
}
