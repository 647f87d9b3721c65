//! `omnibox topics`

use std::time::Duration;

use omnibox::Topic;
use serde_json::json;

use crate::{console::Console, failure::Failure, filters, kafka::KafkaArguments};

#[derive(clap::Args)]
pub(crate) struct Topics {
    /// The default is `list`
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the declarations
    List,
    /// Create the declared topics that the broker lacks
    Create(KafkaArguments),
    /// Declare a topic as a service does in its code, in place of any earlier declaration
    Declare(Declare),
    /// Forget a declaration; the topic stays on the broker
    Forget {
        /// Its name in the code
        topic: String,
    },
}

#[derive(clap::Args)]
struct Declare {
    /// Its name in the code
    topic: String,
    /// How many partitions it has [default: the broker's]
    #[arg(long, value_name = "COUNT")]
    partitions: Option<u32>,
    /// How many brokers keep each record [default: 3, or all of a smaller cluster]
    #[arg(long, value_name = "COUNT")]
    replication: Option<u32>,
    /// How long records are kept, such as 30d, or `forever` [default: the broker's]
    #[arg(long, value_name = "AGE", value_parser = retention, allow_hyphen_values = true)]
    retention: Option<Duration>,
    /// Drop a record once a later one has its key
    #[arg(long)]
    compacted: bool,
}

fn retention(text: &str) -> Result<Duration, &'static str> {
    if text == "forever" {
        Ok(Duration::MAX)
    } else {
        filters::age(text).or(Err("expected `forever`, or a length of time such as 12h or 30d"))
    }
}

impl Declare {
    fn topic(self) -> Topic {
        let topic = self.partitions.into_iter().fold(Topic::new(self.topic), Topic::partitions);
        let topic = self.replication.into_iter().fold(topic, Topic::replication);
        let topic = self.retention.into_iter().fold(topic, Topic::retention);
        if self.compacted { topic.compacted() } else { topic }
    }
}

impl Topics {
    pub(crate) async fn run(self, console: &Console) -> Result<(), Failure> {
        let admin = console.admin().await?;
        let list = |topics: &[Topic], before: &str, if_none: &str| {
            let lines = topics.iter().map(|topic| format!("{before}{topic}"));
            Vec::from_iter(lines.chain(topics.is_empty().then(|| if_none.into())))
        };
        match self.action.unwrap_or(Action::List) {
            Action::List => {
                let topics = admin.topics().await?;
                console.answer(json!({"topics": topics}), || list(&topics, "", "No topic is declared."))
            }
            Action::Create(kafka) => {
                let created = admin.create_topics(kafka.over(&console.settings)?).await?;
                console.answer(json!({"created": created}), || {
                    list(&created, "created ", "No declared topic is missing.")
                })
            }
            Action::Declare(declare) => {
                let topic = declare.topic();
                admin.declare_topic(&topic).await?;
                let next =
                    format!("If the broker lacks it, run `{}`.", console.command(["topics", "create"]));
                console.answer(json!({"declared": topic}), || [format!("declared {topic}"), next])
            }
            Action::Forget { topic } => {
                if !admin.forget_topic(&topic).await? {
                    return Err(Failure::NotFound(format!("topic {topic:?} is not declared")));
                }
                console.answer(json!({"forgotten": topic}), || [format!("forgot the declaration of {topic}")])
            }
        }
    }
}
