//! TLS and SASL.

use std::{
    collections::BTreeMap,
    error::Error,
    fmt,
    fs::File,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::Arc,
    time::Duration,
};

use rdkafka::{
    ClientContext,
    client::Client,
    error::{KafkaError, KafkaResult},
};

use super::{Kafka, native};

const PROTOCOL: &str = "security.protocol";
const MECHANISM: &str = "sasl.mechanism";
const CA_FILE: &str = "ssl.ca.location";
const CERTIFICATE_FILE: &str = "ssl.certificate.location";
const KEY_FILE: &str = "ssl.key.location";

type Fetch = dyn Fn() -> Result<OAuthToken, Box<dyn Error + Send + Sync>> + Send + Sync;

/// TLS to the brokers, whose certificates and names are verified. It needs the `tls` feature.
#[derive(Clone, Default)]
#[must_use]
pub struct Tls(BTreeMap<&'static str, String>);

impl Tls {
    /// Trusts the system's authorities.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts the authorities in this PEM file instead.
    pub fn ca_file(self, path: impl AsRef<Path>) -> Self {
        self.file(CA_FILE, path.as_ref())
    }

    /// Shows the brokers a client's certificate. Both files are PEM.
    pub fn identity(self, certificate: impl AsRef<Path>, key: impl AsRef<Path>) -> Self {
        self.file(CERTIFICATE_FILE, certificate.as_ref()).file(KEY_FILE, key.as_ref())
    }

    /// The password that the key is encrypted with.
    pub fn key_password(mut self, password: impl Into<String>) -> Self {
        self.0.insert("ssl.key.password", password.into());
        self
    }

    fn file(mut self, property: &'static str, path: &Path) -> Self {
        self.0.insert(property, path.display().to_string());
        self
    }
}

/// How to log in to the brokers. All but PLAIN need the `tls` feature, even where TLS is not used.
#[derive(Clone)]
#[must_use]
pub struct Sasl {
    mechanism: &'static str,
    login: Option<(String, String)>,
    tokens: Tokens,
}

impl Sasl {
    /// PLAIN. Without [`Kafka::tls`] the password travels in the clear.
    pub fn plain(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { mechanism: "PLAIN", login: Some((username.into(), password.into())), tokens: Tokens(None) }
    }

    /// SCRAM-SHA-256.
    pub fn scram_sha_256(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { mechanism: "SCRAM-SHA-256", ..Self::plain(username, password) }
    }

    /// SCRAM-SHA-512.
    pub fn scram_sha_512(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { mechanism: "SCRAM-SHA-512", ..Self::plain(username, password) }
    }

    /// OAUTHBEARER. Each client calls `fetch` as it starts, and again before its token expires.
    ///
    /// It runs on a thread outside the async runtime, so it may block. If it fails or panics, that is logged and
    /// it is called again after 10 seconds; meanwhile the broker counts as down.
    pub fn oauth_bearer(
        fetch: impl Fn() -> Result<OAuthToken, Box<dyn Error + Send + Sync>> + Send + Sync + 'static,
    ) -> Self {
        Self { mechanism: "OAUTHBEARER", login: None, tokens: Tokens(Some(Arc::new(fetch))) }
    }
}

/// A bearer token, for [`Sasl::oauth_bearer`].
#[derive(Clone)]
pub struct OAuthToken {
    value: String,
    expires_at_ms: i64,
}

impl OAuthToken {
    /// A token that is valid for this long from now.
    pub fn new(value: impl Into<String>, expires_in: Duration) -> Self {
        // librdkafka counts in microseconds.
        let lifetime_ms = expires_in.min(Duration::from_hours(24 * 365)).as_millis() as i64;
        Self { value: value.into(), expires_at_ms: chrono::Utc::now().timestamp_millis() + lifetime_ms }
    }
}

/// Gives librdkafka the user's tokens. It is the whole context of a client that needs no other.
#[derive(Clone, Default)]
pub(super) struct Tokens(Option<Arc<Fetch>>);

impl Tokens {
    pub(super) fn are_used(&self) -> bool {
        self.0.is_some()
    }

    /// For a client that is not being polled, and so does not ask.
    pub(super) fn give(&self, client: &Client<impl ClientContext>) -> KafkaResult<()> {
        if !self.are_used() {
            return Ok(());
        }
        native::set_token(
            client,
            self.fetch().map_err(|error| KafkaError::ClientCreation(error.to_string()))?,
        )
    }

    pub(super) fn fetch(&self) -> Result<rdkafka::client::OAuthToken, Box<dyn Error>> {
        let fetch = self.0.as_ref().ok_or("OAUTHBEARER has no source of tokens: use `Sasl::oauth_bearer`")?;
        let fetched =
            catch_unwind(AssertUnwindSafe(|| fetch())).or(Err("the callback for tokens panicked"))?;
        let OAuthToken { value, expires_at_ms } = fetched.map_err(|error| error as Box<dyn Error>)?;
        // The broker takes the principal from the token; this one is only for librdkafka's logs.
        Ok(rdkafka::client::OAuthToken {
            token: value,
            principal_name: "omnibox".into(),
            lifetime_ms: expires_at_ms,
        })
    }
}

/// The part of a `ClientContext` that answers librdkafka's call for a token, from the [`Tokens`] at this field.
macro_rules! oauth_from {
    ($field:tt) => {
        const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

        fn generate_oauth_token(
            &self,
            _: Option<&str>,
        ) -> std::result::Result<rdkafka::client::OAuthToken, Box<dyn std::error::Error>> {
            self.$field.fetch()
        }
    };
}
pub(super) use oauth_from;

impl Kafka {
    /// Reaches the brokers over TLS.
    pub fn tls(self, tls: Tls) -> Self {
        let protocol = if self.protocol().starts_with("sasl") { "sasl_ssl" } else { "ssl" };
        tls.0.into_iter().fold(self.set(PROTOCOL, protocol), |kafka, (name, value)| kafka.set(name, value))
    }

    /// Logs in to the brokers.
    pub fn sasl(mut self, Sasl { mechanism, login, tokens }: Sasl) -> Self {
        self.tokens = tokens;
        if let Some((username, password)) = login {
            self = self.set("sasl.username", username).set("sasl.password", password);
        }
        let protocol = if self.protocol().ends_with("ssl") { "sasl_ssl" } else { "sasl_plaintext" };
        self.set(PROTOCOL, protocol).set(MECHANISM, mechanism)
    }

    fn protocol(&self) -> String {
        self.property(PROTOCOL).unwrap_or_default().to_ascii_lowercase()
    }

    /// What librdkafka would find only as a client is made.
    pub(super) fn security_mistakes(&self) -> Vec<String> {
        let mut mistakes = Vec::new();
        let mechanism = self.property(MECHANISM).unwrap_or_default();
        let needs_openssl =
            self.protocol().ends_with("ssl") || mechanism.starts_with("SCRAM") || mechanism == "OAUTHBEARER";
        if needs_openssl && Self::property_mistake(PROTOCOL, "ssl").is_some() {
            mistakes
                .push("TLS, SCRAM and OAUTHBEARER need omnibox to be built with its `tls` feature".into());
        }
        if mechanism == "OAUTHBEARER"
            && !self.tokens.are_used()
            && self.property("sasl.oauthbearer.method").is_none()
        {
            mistakes.push("OAUTHBEARER needs a source of tokens: use `Sasl::oauth_bearer`".into());
        }
        for property in [CA_FILE, CERTIFICATE_FILE, KEY_FILE] {
            // `probe` has librdkafka look for the system's authorities.
            let path = self.property(property).filter(|path| *path != "probe");
            if let Some(Err(error)) = path.map(File::open) {
                mistakes.push(format!("the file of Kafka property `{property}` cannot be read: {error}"));
            }
        }
        mistakes
    }
}

/// Leaves out the values, one of which can be a password.
impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tls").field(&self.0.keys()).finish()
    }
}

/// Leaves out the credentials.
impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sasl").field("mechanism", &self.mechanism).finish_non_exhaustive()
    }
}

/// Leaves out the token.
impl fmt::Debug for OAuthToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuthToken").field("expires_at_ms", &self.expires_at_ms).finish_non_exhaustive()
    }
}
