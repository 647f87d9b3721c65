//! The `OMNIBOX_KAFKA_*` variables.

use std::{fs, time::Duration};

use super::{Settings, Variables, set};
use crate::{
    Error, Kafka, Result,
    message::Format,
    schema::names,
    transport::kafka::{OAuthToken, Sasl, Tls},
};

const PROPERTY: &str = "KAFKA_SET_";
/// What a token from a file is taken to last, so that the file is read again that often.
const TOKEN_FILE_LIFETIME: Duration = Duration::from_mins(1);

impl Settings {
    /// Kafka at `OMNIBOX_KAFKA_BROKERS`, with all that is set for it.
    ///
    /// # Errors
    /// [`Error::Setup`] if that variable is not set.
    pub fn kafka(&self) -> Result<Kafka> {
        if self.kafka.brokers.is_empty() {
            return Err(Error::setup("no Kafka brokers are named: set OMNIBOX_KAFKA_BROKERS"));
        }
        Ok(self.kafka.clone())
    }

    /// Like [`kafka`](Self::kafka), at these brokers whatever that variable says.
    pub fn kafka_at(&self, brokers: impl Into<String>) -> Kafka {
        let mut kafka = self.kafka.clone();
        kafka.brokers = brokers.into();
        kafka
    }
}

pub(super) fn read(variables: &mut Variables) -> Kafka {
    // librdkafka would take credentials for part of the host's name, and log them.
    let brokers = variables.parsed("KAFKA_BROKERS", "`host:port,…`, with no credentials", |text| {
        (!text.contains('@')).then(|| text.to_owned())
    });
    let mut kafka = Kafka::new(brokers.unwrap_or_default());
    for name in variables.names(PROPERTY) {
        let property = name[PROPERTY.len()..].to_ascii_lowercase().replace('_', ".");
        let Some(value) = variables.text(&name) else { continue };
        if let Some(mistake) = Kafka::property_mistake(&property, &value) {
            variables.mistake(&name, &format!("is refused: {mistake}"));
        }
        kafka = kafka.set(property, value);
    }
    let prefix = variables.parsed("KAFKA_TOPIC_PREFIX", "the start of a topic's name", |prefix| {
        names::check_topic(&format!("{prefix}a")).ok().map(|()| prefix.to_owned())
    });
    kafka = set(kafka, prefix, Kafka::topic_prefix);
    for (in_code, on_broker) in
        variables.parsed("KAFKA_TOPIC_MAP", "`topic=name,…`", topic_map).into_iter().flatten()
    {
        kafka = kafka.map_topic(in_code, on_broker);
    }
    let codec = choice(variables, "KAFKA_COMPRESSION", &["none", "gzip", "snappy", "lz4", "zstd"]);
    kafka = set(kafka, codec, |kafka, codec| kafka.set("compression.type", codec));
    kafka = set(kafka, format(variables), Kafka::format);
    kafka = set(kafka, tls(variables), Kafka::tls);
    set(kafka, sasl(variables), Kafka::sasl)
}

fn topic_map(text: &str) -> Option<Vec<(String, String)>> {
    let topic = |name: &str| names::check_topic(name.trim()).ok().map(|()| name.trim().to_owned());
    let pairs = text.split_terminator(',').map(|pair| pair.split_once('='));
    pairs.map(|pair| topic(pair?.0).zip(topic(pair?.1))).collect()
}

fn choice(variables: &mut Variables, name: &str, choices: &[&'static str]) -> Option<&'static str> {
    variables.parsed(name, &format!("one of {}", choices.join(", ")), |text| {
        choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(&text.replace('_', "-")))
    })
}

/// A value that another variable calls for.
fn needed(variables: &mut Variables, name: &str, value: Option<String>, by: &str) -> String {
    if value.is_none() {
        variables.mistake(name, &format!("must be set for {by}"));
    }
    value.unwrap_or_default()
}

fn format(variables: &mut Variables) -> Option<Format> {
    let formats =
        ["bare", "omni-box-versioned", "omni-box-envelope", "cloudevents-binary", "cloudevents-structured"];
    let source = variables.text("KAFKA_SOURCE");
    let format = choice(variables, "KAFKA_FORMAT", &formats)?;
    let source = || needed(variables, "KAFKA_SOURCE", source, "CloudEvents");
    Some(match format {
        "omni-box-versioned" => Format::OmniBoxVersioned,
        "omni-box-envelope" => Format::OmniBoxEnvelope,
        "cloudevents-binary" => Format::CloudEventsBinary { source: source() },
        "cloudevents-structured" => Format::CloudEventsStructured { source: source() },
        _ => Format::Bare,
    })
}

/// A file turns TLS on, so that forgetting the switch cannot send a password in the clear.
fn tls(variables: &mut Variables) -> Option<Tls> {
    let switch =
        choice(variables, "KAFKA_TLS", &["true", "false", "1", "0"]).map(|word| matches!(word, "true" | "1"));
    let [ca, certificate, key, password] = ["CA_FILE", "CERTIFICATE_FILE", "KEY_FILE", "KEY_PASSWORD"]
        .map(|name| variables.text(&format!("KAFKA_TLS_{name}")));
    let has_identity = certificate.is_some() || key.is_some() || password.is_some();
    let has_files = has_identity || ca.is_some();
    if switch == Some(false) && has_files {
        variables.mistake("KAFKA_TLS", "is off, but other variables of TLS are set");
    }
    let mut tls = set(Tls::new(), ca, Tls::ca_file);
    if has_identity {
        let certificate =
            needed(variables, "KAFKA_TLS_CERTIFICATE_FILE", certificate, "a client's certificate");
        tls =
            tls.identity(certificate, needed(variables, "KAFKA_TLS_KEY_FILE", key, "a client's certificate"));
    }
    switch.unwrap_or(has_files).then(|| set(tls, password, Tls::key_password))
}

fn sasl(variables: &mut Variables) -> Option<Sasl> {
    const MECHANISM: &str = "KAFKA_SASL_MECHANISM";
    let [username, password, token_file] =
        ["USERNAME", "PASSWORD", "TOKEN_FILE"].map(|name| variables.text(&format!("KAFKA_SASL_{name}")));
    if variables.names(MECHANISM).is_empty()
        && [&username, &password, &token_file].iter().any(|value| value.is_some())
    {
        variables.mistake(MECHANISM, "must be set for the credentials to be used");
    }
    let mechanism =
        choice(variables, MECHANISM, &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"])?;
    if mechanism == "OAUTHBEARER" {
        let file = needed(variables, "KAFKA_SASL_TOKEN_FILE", token_file, mechanism);
        return Some(Sasl::oauth_bearer(move || {
            let token = fs::read_to_string(&file).map_err(|error| format!("cannot read {file}: {error}"))?;
            Ok(OAuthToken::new(token.trim(), TOKEN_FILE_LIFETIME))
        }));
    }
    let username = needed(variables, "KAFKA_SASL_USERNAME", username, mechanism);
    let password = needed(variables, "KAFKA_SASL_PASSWORD", password, mechanism);
    Some(match mechanism {
        "PLAIN" => Sasl::plain(username, password),
        "SCRAM-SHA-256" => Sasl::scram_sha_256(username, password),
        _ => Sasl::scram_sha_512(username, password),
    })
}
