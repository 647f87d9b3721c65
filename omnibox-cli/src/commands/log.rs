//! `omnibox events`, `omnibox follow` and `omnibox replay`

use omnibox::admin::LoggedEvent;
use serde_json::{Value, json};

use crate::{
    console::Console,
    failure::Failure,
    filters::{EventFilter, LogFilter},
    text,
};

#[derive(clap::Args)]
pub(crate) struct Events {
    /// The most to list
    #[arg(long, default_value_t = 50)]
    limit: usize,
    /// Print payloads and, in JSON, headers
    #[arg(long)]
    payload: bool,
    #[command(flatten)]
    filter: LogFilter,
}

#[derive(clap::Args)]
pub(crate) struct Follow {
    /// Print payloads and, in JSON, headers
    #[arg(long)]
    payload: bool,
    /// Stop after this many
    #[arg(long)]
    count: Option<u64>,
    #[command(flatten)]
    filter: EventFilter,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true)
    .args(["all", "event_id", "from", "to", "since", "until", "topic", "event_type"]))]
pub(crate) struct Replay {
    /// The relay that sends them
    #[arg(long, default_value = "default")]
    relay: String,
    /// Every event that the log has
    #[arg(long)]
    all: bool,
    /// Also events over 7 days old, which a group that has pruned their marks would handle twice
    #[arg(long)]
    of_any_age: bool,
    /// Say how many would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    filter: LogFilter,
}

pub(super) fn event_json(event: &LoggedEvent, payload: bool) -> Value {
    let record = &event.record;
    let mut json = json!({
        "position": event.position,
        "event_id": event.id,
        "published_at": event.published_at,
        "topic": record.topic(),
        "key": text::bytes_json(record.key()),
        "event_type": record.event_type(),
    });
    if payload {
        json["headers"] = text::headers_json(record);
        json["value"] = text::bytes_json(record.value());
    }
    json
}

fn row(LoggedEvent { position, id, published_at, record, .. }: &LoggedEvent, payload: bool) -> [String; 7] {
    [
        position.to_string(),
        text::time(*published_at),
        id.to_string(),
        record.topic().into(),
        text::cut(&text::key(record), 40),
        record.event_type().unwrap_or_default().into(),
        if payload { record.value().map_or("(tombstone)".into(), text::bytes) } else { String::new() },
    ]
}

impl Events {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let mut events = console.admin().await?.events(self.filter.events(), self.limit).await?;
        events.reverse();
        console.answer(Vec::from_iter(events.iter().map(|event| event_json(event, self.payload))), || {
            if events.is_empty() {
                return vec!["The log has no such event.".into()];
            }
            let header = [
                "POSITION",
                "PUBLISHED",
                "ID",
                "TOPIC",
                "KEY",
                "TYPE",
                if self.payload { "PAYLOAD" } else { "" },
            ];
            text::table(header, events.iter().map(|event| row(event, self.payload)))
        })
    }
}

impl Follow {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let mut tail = console.admin().await?.follow(self.filter.events()).await?;
        let stop = omnibox::shutdown_signal().map_err(Failure::signals)?;
        tracing::info!("following the log");
        let print = async {
            for _ in 0..self.count.unwrap_or(u64::MAX) {
                let event = tail.next().await?;
                console.answer(event_json(&event, self.payload), || {
                    [row(&event, self.payload).join("  ").trim_end().to_owned()]
                })?;
            }
            Ok(())
        };
        tokio::select! {
            () = stop => Ok(()),
            printed = print => printed,
        }
    }
}

impl Replay {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let (admin, which) = (console.admin().await?, self.filter.events());
        let replay = omnibox::admin::Replay::new(which.clone());
        let replay = if self.of_any_age { replay.of_any_age() } else { replay };
        let count = match if self.dry_run { admin.dry_run() } else { admin }.replay(&self.relay, replay).await
        {
            Ok(0) => {
                return Err(Failure::NotFound(format!(
                    "the log has no such event that the relay has passed ({which})"
                )));
            }
            count => count?,
        };
        let (events, will) = (text::count(count, "event"), if self.dry_run { "would" } else { "will" });
        console.answer(json!({"events": count, "dry_run": self.dry_run}), || {
            [format!("relay {:?} {will} send {events} again", self.relay)]
        })
    }
}
