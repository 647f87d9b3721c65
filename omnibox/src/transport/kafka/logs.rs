//! librdkafka's own log.

use rdkafka::{ClientContext as _, client::DefaultClientContext, config::RDKafkaLogLevel};

/// What it warns of that no user has to mend, by facility and words.
const HARMLESS: [(&str, &str); 3] = [
    // Each client is given all of the user's properties.
    ("CONFWARN", "will be ignored by this"),
    ("CONFWARN", "enable.gapless.guarantee is experimental"),
    // A broker answers its first producer so.
    ("GETPID", "Coordinator load in progress"),
];

pub(super) fn forward(level: RDKafkaLogLevel, facility: &str, line: &str) {
    let harmless = HARMLESS.iter().any(|(of, words)| facility == *of && line.contains(words));
    DefaultClientContext.log(if harmless { RDKafkaLogLevel::Debug } else { level }, facility, line);
}
