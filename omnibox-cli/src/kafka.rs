//! The arguments of every subcommand that talks to Kafka.

use omnibox::{Kafka, Settings};

use crate::failure::Failure;

/// Not `Debug`: a property may be a password.
#[derive(clap::Args)]
#[command(next_help_heading = "Kafka")]
pub(crate) struct KafkaArguments {
    /// Bootstrap servers, with commas between them [default: OMNIBOX_KAFKA_BROKERS]
    #[arg(long, value_name = "HOST:PORT", env = "KAFKA_BROKERS", hide_env_values = true, value_parser = brokers)]
    kafka_brokers: Option<String>,
    #[command(flatten)]
    topics: TopicArguments,
    /// Sets a librdkafka property; may be repeated
    #[arg(short = 'X', value_name = "PROPERTY=VALUE", value_parser = pair)]
    properties: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub(crate) struct TopicArguments {
    /// Goes before each topic's name on the broker
    #[arg(long, value_name = "PREFIX")]
    topic_prefix: Option<String>,
    /// Gives a topic another name on the broker, in place of the prefix; may be repeated
    #[arg(long, value_name = "TOPIC=NAME", value_parser = pair)]
    map_topic: Vec<(String, String)>,
}

impl KafkaArguments {
    /// The `OMNIBOX_KAFKA_*` variables, and these arguments over them.
    pub(crate) fn over(self, settings: &Settings) -> Result<Kafka, Failure> {
        self.if_given(settings).ok_or(Failure::NoBrokers)
    }

    pub(crate) fn if_given(self, settings: &Settings) -> Option<Kafka> {
        let kafka = match self.kafka_brokers {
            Some(brokers) => settings.kafka_at(brokers),
            None => settings.kafka().ok()?,
        };
        let kafka = self.topics.apply(kafka);
        Some(self.properties.into_iter().fold(kafka, |kafka, (property, value)| kafka.set(property, value)))
    }
}

impl TopicArguments {
    pub(crate) fn apply(self, kafka: Kafka) -> Kafka {
        let kafka = self.topic_prefix.into_iter().fold(kafka, Kafka::topic_prefix);
        self.map_topic.into_iter().fold(kafka, |kafka, (topic, name)| kafka.map_topic(topic, name))
    }
}

/// librdkafka would take credentials for part of the host's name, and log them.
fn brokers(text: &str) -> Result<String, &'static str> {
    if text.contains('@') {
        return Err("a broker's address holds no credentials; give them in OMNIBOX_KAFKA_SASL_*");
    }
    Ok(text.into())
}

/// Errors quote the name, so it must not be able to hold the start of a value.
fn pair(text: &str) -> Result<(String, String), &'static str> {
    let in_name = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    text.split_once('=')
        .filter(|(name, _)| !name.is_empty() && name.chars().all(in_name))
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("expected a name, `=` and a value")
}
