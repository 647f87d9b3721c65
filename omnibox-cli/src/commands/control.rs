//! `omnibox pause`, `omnibox resume` and `omnibox retire`

use std::time::Duration;

use serde_json::json;

use crate::{
    console::{Caution, Console},
    failure::Failure,
    filters::{self, QueueArguments},
    text,
};

#[derive(clap::Args)]
pub(crate) struct Pause {
    #[command(flatten)]
    queue: QueueArguments,
    /// How long to wait for the replicas to finish their work in flight
    #[arg(long, default_value = "2m", value_parser = filters::age)]
    wait: Duration,
}

#[derive(clap::Args)]
pub(crate) struct Resume {
    #[command(flatten)]
    queue: QueueArguments,
}

#[derive(clap::Args)]
pub(crate) struct Retire {
    #[command(flatten)]
    queue: QueueArguments,
    #[command(flatten)]
    caution: Caution,
}

impl Pause {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let (admin, queue) = (console.admin().await?, self.queue.queue());
        let changed = admin.pause(&queue).await?;
        let running = admin.wait_for_stop(&queue, self.wait).await?;
        console.answer(json!({"queue": queue, "changed": changed, "still_running": running}), || {
            match &running[..] {
                [] => [format!(
                    "{queue} is paused, and has stopped; to go on: {}",
                    console.command(["resume", queue.role(), queue.name()])
                )],
                running => [format!("{queue} is paused, but is still at work on {}", running.join(", "))],
            }
        })?;
        if running.is_empty() || self.wait.is_zero() { Ok(()) } else { Err(Failure::NeedsAttention) }
    }
}

impl Resume {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let queue = self.queue.queue();
        let changed = console.admin().await?.resume(&queue).await?;
        console.answer(json!({"queue": queue, "changed": changed}), || {
            [format!("{queue} {}", if changed { "is resumed" } else { "was not paused" })]
        })
    }
}

impl Retire {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let (admin, queue, dry_run) = (console.admin().await?, self.queue.queue(), self.caution.dry_run);
        let mut stored = admin.dry_run().retire(&queue).await?;
        let relay = admin.status().await?.relays.into_iter().find(|relay| relay.common.queue == queue);
        let rest = relay.as_ref().map_or("its marks".into(), |relay| {
            format!("its place in the log, with a backlog of {}", relay.backlog)
        });
        let what = |stored| format!("{queue}, {} and {rest}", text::count(stored, "stored message"));
        if !dry_run {
            console.confirm(
                &self.caution,
                &format!(
                    "forget {}; if it is ever run again, it starts as new and repeats its work",
                    what(stored)
                ),
            )?;
            stored = admin.retire(&queue).await?;
        }
        let json = json!({"queue": queue, "stored_messages": stored, "backlog": relay.map(|relay| relay.backlog), "dry_run": dry_run});
        console.answer(json, || {
            [format!("{} {}", if dry_run { "would forget" } else { "forgot" }, what(stored))]
        })
    }
}
