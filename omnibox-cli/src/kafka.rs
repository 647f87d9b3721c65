//! The arguments of every subcommand that talks to Kafka.

use omnibox::Kafka;

/// Not `Debug`: a property may be a password.
#[derive(clap::Args)]
#[command(next_help_heading = "Kafka")]
pub(crate) struct KafkaArguments {
    /// Bootstrap servers, with commas between them
    #[arg(long, value_name = "HOST:PORT", env = "KAFKA_BROKERS", hide_env_values = true, value_parser = brokers)]
    kafka_brokers: String,
    /// Goes before each topic's name on the broker
    #[arg(long, value_name = "PREFIX")]
    topic_prefix: Option<String>,
    /// Gives a topic another name on the broker, in place of the prefix; may be repeated
    #[arg(long, value_name = "TOPIC=NAME", value_parser = pair)]
    map_topic: Vec<(String, String)>,
    /// Sets a librdkafka property; may be repeated
    #[arg(short = 'X', value_name = "PROPERTY=VALUE", value_parser = pair)]
    properties: Vec<(String, String)>,
}

impl KafkaArguments {
    pub(crate) fn settings(self) -> Kafka {
        let kafka = Kafka::new(self.kafka_brokers).topic_prefix(self.topic_prefix.unwrap_or_default());
        let kafka =
            self.map_topic.into_iter().fold(kafka, |kafka, (topic, name)| kafka.map_topic(topic, name));
        self.properties.into_iter().fold(kafka, |kafka, (property, value)| kafka.set(property, value))
    }
}

/// librdkafka would take credentials for part of the host's name, and log them.
fn brokers(text: &str) -> Result<String, &'static str> {
    if text.contains('@') {
        return Err("a broker's address holds no credentials; give them with -X");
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
