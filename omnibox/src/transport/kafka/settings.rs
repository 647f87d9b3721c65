//! How to reach Kafka, and what its clients are told.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use rdkafka::ClientConfig;

use super::{client_error, security::Tokens};
use crate::{Error, message::Format, schema::names};

type Properties = [(&'static str, &'static str)];

const GROUP_PROTOCOL: &str = "group.protocol";
const NO_NEW_TOPICS: (&str, &str) = ("allow.auto.create.topics", "false");

/// What a user may override.
const PRODUCER: &Properties = &[
    // As Java's and aiokafka's producers, so that a key has one partition whoever sends it.
    ("partitioner", "murmur2_random"),
    // Batches form anyway while the last is on its way, and a key waits for each of its records.
    ("linger.ms", "0"),
    // How long a sick topic keeps a relay's cursor back before its events are stored as waiting.
    ("message.timeout.ms", "15000"),
    // A broker's default. The client's is too low for the largest event in an envelope.
    ("message.max.bytes", "1048588"),
    ("topic.metadata.propagation.max.ms", "3000"),
    // A leader that has gone silent is left, and its successor found, before a record has timed out.
    ("socket.timeout.ms", "5000"),
    ("topic.metadata.refresh.interval.ms", "3000"),
    // Or a mistyped topic would be created, with the broker's defaults.
    NO_NEW_TOPICS,
];
const CONSUMER: &Properties = &[
    // Pinned: a change of librdkafka's default must not move a group to another protocol.
    (GROUP_PROTOCOL, "classic"),
    ("auto.commit.interval.ms", "1000"),
    ("queued.max.messages.kbytes", "16384"),
    // The default of a second stalls a fast consumer each time its queue fills.
    ("fetch.queue.backoff.ms", "10"),
    // How soon a topic that is created late is noticed.
    ("topic.metadata.refresh.interval.ms", "5000"),
];
/// In the protocol of KIP-848 the broker sets these, and librdkafka refuses them.
const CLASSIC_CONSUMER: &Properties = &[
    // The least that brokers allow by default. A takeover is this and a rebalance.
    ("session.timeout.ms", "6000"),
    ("heartbeat.interval.ms", "1000"),
];
const CLASSIC_ONLY: &[&str] =
    &["session.timeout.ms", "heartbeat.interval.ms", "partition.assignment.strategy", "group.protocol.type"];

/// What the guarantees rest on.
const PRODUCER_FIXED: &Properties = &[("enable.idempotence", "true"), ("acks", "all")];
const CONSUMER_FIXED: &Properties = &[
    ("auto.offset.reset", "earliest"),
    ("enable.auto.offset.store", "false"),
    ("enable.auto.commit", "true"),
    ("enable.partition.eof", "false"),
];
/// Other names for those, and properties that defeat them.
const REFUSED: &[&str] = &[
    "request.required.acks",
    "auto.commit.enable",
    "delivery.report.only.error",
    "transactional.id",
    "group.id",
];

/// Second names, and the first of each. Were both set, either might win.
const ALIASES: &Properties = &[
    ("compression.codec", "compression.type"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("topic.delivery.timeout.ms", "message.timeout.ms"),
    ("topic.message.timeout.ms", "message.timeout.ms"),
];

/// Kafka as the transport.
///
/// ```
/// let kafka = omnibox::Kafka::new("kafka-1:9092,kafka-2:9092")
///     .topic_prefix("prod.")
///     .set("compression.type", "zstd");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Kafka {
    pub(crate) brokers: String,
    properties: BTreeMap<String, String>,
    prefix: String,
    topics: BTreeMap<String, String>,
    pub(super) format: Format,
    pub(super) tokens: Tokens,
}

impl Kafka {
    /// Bootstrap servers as `host:port`, with commas between them. Nothing connects until the service runs.
    pub fn new(brokers: impl Into<String>) -> Self {
        Self {
            brokers: brokers.into(),
            properties: BTreeMap::new(),
            prefix: String::new(),
            topics: BTreeMap::new(),
            format: Format::Bare,
            tokens: Tokens::default(),
        }
    }

    /// Sets a librdkafka property. One that is unknown, or would break a guarantee, is refused at start-up.
    pub fn set(mut self, property: impl Into<String>, value: impl Into<String>) -> Self {
        let property = property.into();
        let name =
            ALIASES.iter().find(|(alias, _)| *alias == property).map_or(property, |(_, name)| (*name).into());
        self.properties.insert(name, value.into());
        self
    }

    /// Puts this before each topic's name on the broker. The code and the tables keep the bare name.
    pub fn topic_prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Gives one topic another name on the broker, in place of the prefix.
    pub fn map_topic(mut self, in_code: impl Into<String>, on_broker: impl Into<String>) -> Self {
        self.topics.insert(in_code.into(), on_broker.into());
        self
    }

    /// Writes events in this format. The default is the bare payload.
    pub fn format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    pub(super) fn on_broker<'a>(&'a self, topic: &'a str) -> Cow<'a, str> {
        match self.topics.get(topic) {
            Some(mapped) => mapped.into(),
            None if self.prefix.is_empty() => topic.into(),
            None => format!("{}{topic}", self.prefix).into(),
        }
    }

    /// The reverse of [`Self::on_broker`]. A name that it never gives stays as it is.
    pub(crate) fn in_code<'a>(&'a self, topic: &'a str) -> &'a str {
        let mapped = self.topics.iter().find(|(_, on_broker)| *on_broker == topic);
        mapped.map_or(topic.trim_prefix(&self.prefix), |(in_code, _)| in_code)
    }

    pub(super) fn property(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    pub(super) fn producer(&self) -> ClientConfig {
        self.config(PRODUCER, PRODUCER_FIXED)
    }

    pub(super) fn consumer(&self, group: &str) -> ClientConfig {
        let timing = if self.is_classic() { CLASSIC_CONSUMER } else { &[] };
        let mut config = self.config(&[CONSUMER, timing].concat(), CONSUMER_FIXED);
        config.set("group.id", group);
        config
    }

    pub(super) fn admin(&self) -> ClientConfig {
        self.config(&[], &[NO_NEW_TOPICS])
    }

    pub(super) fn is_classic(&self) -> bool {
        !self.property(GROUP_PROTOCOL).is_some_and(|protocol| protocol.eq_ignore_ascii_case("consumer"))
    }

    fn config(&self, defaults: &Properties, fixed: &Properties) -> ClientConfig {
        let own = self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("client.id", "omnibox");
        for (name, value) in defaults.iter().copied().chain(own).chain(fixed.iter().copied()) {
            config.set(name, value);
        }
        config
    }

    pub(crate) fn property_mistake(name: &str, value: &str) -> Option<String> {
        // librdkafka takes a topic's property behind this too.
        let bare = name.trim_prefix("topic.");
        let fixed = PRODUCER_FIXED.iter().chain(CONSUMER_FIXED).find(|(fixed, _)| *fixed == bare);
        let random = bare == "partitioner" && value == "random";
        if random || REFUSED.contains(&bare) || fixed.is_some_and(|(_, needed)| *needed != value) {
            return Some(format!("Kafka property `{name}` cannot be set so: the guarantees rest on it"));
        }
        Some(match client_error(ClientConfig::new().set(name, value).create_native_config().err()?) {
            Error::Setup(found) => found.concat(),
            error => format!("Kafka property `{name}`: {error}"),
        })
    }

    pub(super) fn mistakes(&self, consumed: &[String]) -> Vec<String> {
        let mut mistakes = Vec::from_iter(self.format.mistake().map(String::from));
        if self.brokers.trim_matches([' ', ',']).is_empty() {
            mistakes.push("no Kafka brokers are named".into());
        }
        let known = |scheme: &str| {
            ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"].contains(&&*scheme.trim().to_lowercase())
        };
        if self
            .brokers
            .split(',')
            .filter_map(|broker| broker.split_once("://"))
            .any(|(scheme, _)| !known(scheme))
        {
            // Not quoted: a URL may hold a password.
            mistakes.push("Kafka brokers are written as `host:port`, not as URLs".into());
        }
        if self.brokers.contains('@') {
            // librdkafka would take them for part of the host's name, and log them.
            mistakes.push("a Kafka broker's address holds no credentials: give them to `sasl`".into());
        }
        mistakes.extend(self.security_mistakes());
        for name in CLASSIC_ONLY.iter().filter(|name| !self.is_classic() && self.property(name).is_some()) {
            mistakes.push(format!("Kafka property `{name}` cannot be set with `group.protocol=consumer`, where the broker's `group.consumer.*` settings decide"));
        }
        mistakes
            .extend(self.properties.iter().filter_map(|(name, value)| Self::property_mistake(name, value)));
        let prefixed = format!("{}topic", self.prefix);
        for name in
            self.topics.iter().flat_map(|(in_code, on_broker)| [in_code, on_broker]).chain([&prefixed])
        {
            mistakes
                .extend(names::check_topic(name).err().map(|rule| format!("topic mapping {name:?}: {rule}")));
        }
        let mut in_code = BTreeMap::new();
        for topic in consumed {
            if let Some(other) = in_code.insert(self.on_broker(topic), topic).filter(|other| *other != topic)
            {
                mistakes
                    .push(format!("topics {other:?} and {topic:?} are mapped to one topic on the broker"));
            }
        }
        mistakes
    }
}

/// Leaves out the properties' values, and anything before an `@`, which can be passwords.
impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kafka")
            .field("brokers", &self.brokers.rsplit('@').next().unwrap_or_default())
            .field("properties", &self.properties.keys())
            .field("prefix", &self.prefix)
            .field("topics", &self.topics)
            .field("format", &self.format)
            .finish()
    }
}
