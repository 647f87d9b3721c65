//! `omnibox rewind`

use chrono::{DateTime, Utc};
use omnibox::{Transport, admin::Rewound};
use serde_json::json;

use crate::{
    console::{Caution, Console},
    failure::Failure,
    filters,
    kafka::KafkaArguments,
    text,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true).args(["to_start", "to"]))]
#[command(after_help = "Pause the group, rewind it, undo what its handlers wrote, and resume it.")]
pub(crate) struct Rewind {
    /// The group, with or without the word `group` before it
    #[arg(value_name = "GROUP", num_args = 1..=2, required = true)]
    name: Vec<String>,
    /// To the oldest record that can still be delivered
    #[arg(long)]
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
        let group = match &self.name[..] {
            [group] => group,
            [word, group] if word == "group" => group,
            _ => return Err(Failure::Usage("only a group can be rewound, and one at a time")),
        };
        if self.to > Some(Utc::now()) {
            return Err(Failure::Usage("that time is in the future"));
        }
        let (admin, group, dry_run) = (console.admin().await?, &**group, self.caution.dry_run);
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
        let rewind = self.to.map_or(omnibox::admin::Rewind::to_start(), omnibox::admin::Rewind::to);
        let rewind = if self.without_publishing { rewind.without_publishing() } else { rewind };
        let to = self.to.map_or("the start".into(), text::time);
        let plan = |Rewound { marks, stored_messages, reaches_back_to, .. }: &Rewound| {
            format!(
                "group {group:?} to {to}. Messages to handle again: {marks}, of which {stored_messages} were stored. Their handlers \
                 publish {}. The oldest record in {source} is from {}. Discarded messages come back",
                if self.without_publishing { "nothing" } else { "again" },
                reaches_back_to.map_or("an unknown time".into(), text::time),
            )
        };

        let mut rewound = admin.dry_run().rewind(group, transport.clone(), rewind).await?;
        if !dry_run {
            console.confirm(&self.caution, &format!("rewind {}", plan(&rewound)))?;
            rewound = admin.rewind(group, transport, rewind).await?;
        }
        let mut json = json!(rewound);
        json["dry_run"] = dry_run.into();
        console.answer(json, || match dry_run {
            true => vec![format!("would rewind {}.", plan(&rewound))],
            false => vec![
                format!("rewound {}.", plan(&rewound)),
                format!(
                    "Undo what its handlers wrote for those messages, and then: {}",
                    console.command(["resume", "group", group])
                ),
            ],
        })
    }
}
