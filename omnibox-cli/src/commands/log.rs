//! `omnibox events`, `omnibox follow` and `omnibox replay`

use omnibox::Relay;
use serde_json::json;

use crate::{
    console::Console,
    failure::Failure,
    filters::{EventFilter, LogFilter},
    render::{event_json, event_row},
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
    .args(["cancel", "all", "event_id", "from", "to", "since", "until", "topic", "event_type"]))]
pub(crate) struct Replay {
    /// The relay that sends them
    #[arg(long, default_value = Relay::DEFAULT_NAME)]
    relay: String,
    /// Every event that the log has
    #[arg(long)]
    all: bool,
    /// Drop what is left of the relay's replays
    #[arg(long, conflicts_with_all = ["all", "event_id", "from", "to", "since", "until", "topic", "event_type"])]
    cancel: bool,
    /// Also events over 7 days old, which a group that has pruned their marks would handle twice
    #[arg(long)]
    of_any_age: bool,
    /// Say how many would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    filter: LogFilter,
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
            text::table(header, events.iter().map(|event| event_row(event, self.payload)))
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
                    [event_row(&event, self.payload).join("  ").trim_end().to_owned()]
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
        let (admin, replay) =
            (if self.dry_run { admin.dry_run() } else { admin }, omnibox::admin::Replay::new(which.clone()));
        let (count, missing) = match (self.cancel, self.of_any_age) {
            (true, _) => (
                admin.cancel_replays(&self.relay).await?,
                "the relay has no replay with anything left to drop".into(),
            ),
            (false, of_any_age) => (
                admin.replay(&self.relay, if of_any_age { replay.of_any_age() } else { replay }).await?,
                format!("the log has no such event that the relay has passed ({which})"),
            ),
        };
        if count == 0 {
            return Err(Failure::NotFound(missing));
        }
        let (events, will) = (text::count(count, "event"), if self.dry_run { "would" } else { "will" });
        console.answer(json!({"events": count, "dry_run": self.dry_run}), || {
            [format!(
                "relay {:?} {will} {}send {events} again",
                self.relay,
                if self.cancel { "not " } else { "" }
            )]
        })
    }
}
