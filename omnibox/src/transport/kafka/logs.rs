//! librdkafka's own log.

use rdkafka::{ClientContext as _, client::DefaultClientContext, config::RDKafkaLogLevel};

/// What it warns of that no user has to mend: each client is given all of the user's properties, and one of ours is
/// marked as experimental.
const HARMLESS: [&str; 2] = ["will be ignored by this", "enable.gapless.guarantee is experimental"];

pub(super) fn forward(level: RDKafkaLogLevel, facility: &str, line: &str) {
    let harmless = facility == "CONFWARN" && HARMLESS.iter().any(|words| line.contains(words));
    DefaultClientContext.log(if harmless { RDKafkaLogLevel::Debug } else { level }, facility, line);
}
