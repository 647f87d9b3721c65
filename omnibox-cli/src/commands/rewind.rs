//! `omnibox rewind`

use chrono::{DateTime, Utc};
use omnibox::{Rewound, Transport};
use serde_json::json;

use crate::{
    console::{Caution, Console},
    failure::Failure,
    filters,
    kafka::KafkaArguments,
    text,
};

#[derive(clap::Args)]
#[command(after_help = "Pause the group, rewind it, undo what its handlers wrote, and resume it.")]
pub(crate) struct Rewind {
    /// The group
    name: String,
    /// To the oldest record that can still be delivered
    #[arg(long, required_unless_present = "to", conflicts_with = "to")]
    to_start: bool,
    /// To the records sent at this time or later: 2027-01-31T12:00:00Z, a day in UTC, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = filters::time)]
    to: Option<DateTime<Utc>>,
    /// Drop what handlers publish for messages that they have had before
    #[arg(long)]
    without_publishing: bool,
    #[command(flatten)]
    caution: Caution,
    #[command(flatten)]
    kafka: KafkaArguments,
}

impl Rewind {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let (admin, group, dry_run) = (console.admin().await?, &*self.name, self.caution.dry_run);
        let found = admin.status().await?.groups.into_iter().find(|each| each.queue.name() == group);
        if !dry_run && found.as_ref().is_some_and(|found| found.paused_at.is_none()) {
            return Err(Failure::Unconfirmed(format!(
                "the group must be paused first: {}",
                console.command(["pause", "group", group])
            )));
        }
        let (transport, source) = if found.is_none_or(|found| found.reads_log) {
            (Transport::local(), "the log")
        } else {
            (self.kafka.over(&console.settings)?.into(), "Kafka")
        };
        let rewind = self.to.map_or(omnibox::Rewind::to_start(), omnibox::Rewind::to);
        let rewind = if self.without_publishing { rewind.without_publishing() } else { rewind };
        let plan = |Rewound { marks, stored_messages, reaches_back_to, .. }: &Rewound| {
            format!(
                "have group {group:?} handle {} again ({stored_messages} now stored), {} publishing, from {source}, which reaches back to {}",
                text::count(*marks, "message"),
                if self.without_publishing { "without" } else { "with their handlers'" },
                reaches_back_to.map_or("an unknown time".into(), text::time),
            )
        };

        let mut rewound = admin.dry_run().rewind(group, transport.clone(), rewind).await?;
        if !dry_run {
            console.confirm(&self.caution, &plan(&rewound))?;
            rewound = admin.rewind(group, transport, rewind).await?;
        }
        let mut json = json!(rewound);
        json["dry_run"] = dry_run.into();
        console.answer(json, || match dry_run {
            true => vec![format!("would {}", plan(&rewound))],
            false => vec![
                format!("rewound, to {}", plan(&rewound)),
                format!(
                    "Undo what its handlers wrote for those messages, and then: {}",
                    console.command(["resume", "group", group])
                ),
            ],
        })
    }
}
