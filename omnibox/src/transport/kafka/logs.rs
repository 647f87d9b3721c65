//! librdkafka's own log.

use rdkafka::{ClientConfig, ClientContext as _, client::DefaultClientContext, config::RDKafkaLogLevel};

/// What it warns of that no user has to mend: each client is given all of the user's properties, and one of ours is
/// marked as experimental.
const HARMLESS: [&str; 2] = ["will be ignored by this", "enable.gapless.guarantee is experimental"];

pub(super) fn forward(level: RDKafkaLogLevel, facility: &str, line: &str) {
    let harmless = facility == "CONFWARN" && HARMLESS.iter().any(|words| line.contains(words));
    DefaultClientContext.log(if harmless { RDKafkaLogLevel::Debug } else { level }, facility, line);
}

/// librdkafka tells of a topic's new id only in its debug log. That shares a queue with the records, so the line comes
/// before any record of the new topic.
pub(super) fn watch_topic_ids(config: &mut ClientConfig) {
    let contexts = config.get("debug").map_or("metadata".into(), |own| format!("{own},metadata"));
    config.set("debug", contexts).set_log_level(RDKafkaLogLevel::Debug);
}

pub(super) fn tells_of_a_topic_id(line: &str) -> bool {
    line.contains("changed id")
}
