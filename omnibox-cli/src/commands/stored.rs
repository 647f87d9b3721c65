//! `omnibox list` and `omnibox show`

use omnibox::admin::{Messages, Queue};
use serde_json::json;

use crate::{console::Console, failure::Failure, filters::MessageFilter, render, text};

/// Messages that are in memory at once, with their payloads.
const PAGE: usize = 100;

#[derive(clap::Args)]
pub(crate) struct List {
    /// The most to list
    #[arg(long, default_value_t = 50)]
    limit: usize,
    /// Begin after this number, for the next page
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    after: i64,
    /// List, in place of messages, the offsets that expired before this group read them
    #[arg(long, value_name = "GROUP", conflicts_with = "filter")]
    lost: Option<String>,
    #[command(flatten)]
    filter: MessageFilter,
}

#[derive(clap::Args)]
pub(crate) struct Show {
    /// As `list` and `why` give it
    number: i64,
}

impl List {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let (which, admin) = (self.filter.messages()?, console.admin().await?);
        if let Some(group) = self.lost {
            let lost = admin.lost_ranges(&group).await?;
            let rows = lost.iter().map(|lost| {
                [
                    text::time(lost.found_at),
                    lost.topic.clone(),
                    lost.partition.to_string(),
                    format!("{} to {}", lost.offsets.start(), lost.offsets.end()),
                ]
            });
            return console.answer(&lost, || text::table(["FOUND", "TOPIC", "PARTITION", "OFFSETS"], rows));
        }
        let (mut json, mut rows, mut after, mut more) = (Vec::new(), Vec::new(), self.after, true);
        while more && rows.len() < self.limit {
            let room = PAGE.min(self.limit - rows.len());
            let page = admin.messages(which.clone().after(after), room + 1).await?;
            more = page.len() > room;
            for message in page.iter().take(room) {
                json.push(json!(message));
                rows.push(render::message_row(message));
                after = message.number;
            }
        }
        console.answer(json, || {
            if rows.is_empty() {
                return vec!["No such message is stored.".into()];
            }
            let mut lines = render::message_table(rows);
            lines.extend(more.then(|| format!("There are more: add --after {after}")));
            lines
        })
    }
}

impl Show {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let found = console.admin().await?.messages(Messages::from(self.number), 1).await?.pop();
        let message = found.ok_or_else(|| {
            Failure::NotFound(format!("no message {} is stored; it may have been handled since", self.number))
        })?;
        let (partition, offset) = (message.partition(), message.offset());
        let (record, place) = (message.record(), matches!(message.queue, Queue::Group(_)).then_some(()));
        console.answer(message.to_full_json(), || {
            let holds = if message.holds_key { "" } else { ", and holds no key" };
            let mut lines = vec![
                format!("Message {} is {} in {}{holds}.", message.number, message.state, message.queue),
                format!(
                    "  topic     {}{}",
                    record.topic(),
                    place.map_or(String::new(), |()| format!(", partition {partition}, offset {offset}"))
                ),
                format!("  key       {}", text::key(record)),
                format!("  type      {}", message.event_type),
                format!("  event id  {}", message.event_id()),
                format!("  stored    {}", text::time(message.stored_at)),
                format!("  attempts  {}", message.attempts),
                "Headers".into(),
            ];
            lines.extend(record.headers().iter().map(|(name, value)| {
                format!("  {}: {}", text::bytes(name), value.map_or("(null)".into(), text::bytes))
            }));
            lines.push("Errors".into());
            for setback in &message.setbacks {
                let times =
                    if setback.times > 1 { format!(", {} times", setback.times) } else { String::new() };
                let attempt = if setback.attempts == 0 {
                    "no attempt spent".into()
                } else {
                    format!("attempt {}", setback.attempts)
                };
                lines.push(format!("  {}  {attempt}{times}: {}", text::time(setback.at), setback.error));
            }
            lines.push("Value".into());
            lines.extend(
                record
                    .value()
                    .map_or("(none: a tombstone)".into(), text::bytes)
                    .lines()
                    .map(|line| format!("  {line}")),
            );
            lines
        })
    }
}
