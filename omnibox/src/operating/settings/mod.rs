//! Settings from the environment. They reach a service through the same setters that code calls.

#[cfg(feature = "kafka")]
mod kafka;
mod variables;

use std::{ffi::OsString, time::Duration};

use self::variables::{Variables, duration};
use crate::{Builder, Database, Group, Result, Retry, store::Schema};

/// What the `OMNIBOX_*` variables say. `docs/running.md` lists them; what is unset keeps its default.
///
/// ```
/// let settings = omnibox::Settings::from_vars([("OMNIBOX_HANDLER_TIMEOUT", "1m 30s")])?;
/// let billing = settings.group("billing");
/// # Ok::<_, omnibox::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Settings {
    schema: Option<Schema>,
    lease: Option<Duration>,
    shutdown_timeout: Option<Duration>,
    concurrency: Option<u32>,
    handler_timeout: Option<Duration>,
    retry: Option<Retry>,
    #[cfg(feature = "kafka")]
    kafka: crate::Kafka,
}

impl Settings {
    /// Reads the process's environment.
    ///
    /// # Errors
    /// [`Error::Setup`](crate::Error::Setup) names each `OMNIBOX_*` variable that is unknown or has a wrong value.
    pub fn from_env() -> Result<Self> {
        Self::from_vars(std::env::vars_os())
    }

    /// Like [`from_env`](Self::from_env), for these names and values.
    ///
    /// # Errors
    /// Those of [`from_env`](Self::from_env).
    pub fn from_vars(
        all: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Result<Self> {
        let mut variables = Variables::new(all.into_iter().map(|(name, value)| (name.into(), value.into())));
        let plain_name = "1 to 63 lower-case letters, digits and `_`, with no digit first";
        let settings = Self {
            schema: variables.parsed("SCHEMA", plain_name, |name| Schema::new(name).ok()),
            lease: variables.duration("LEASE"),
            shutdown_timeout: variables.duration("SHUTDOWN_TIMEOUT"),
            concurrency: variables.count("CONCURRENCY"),
            handler_timeout: variables.duration("HANDLER_TIMEOUT"),
            retry: retry(&mut variables),
            #[cfg(feature = "kafka")]
            kafka: kafka::read(&mut variables),
        };
        // A service that only publishes may share its environment with one that relays.
        #[cfg(not(feature = "kafka"))]
        variables.names("KAFKA_").iter().for_each(|name| drop(variables.text(name)));
        variables.finish().map(|()| settings)
    }

    /// The schema, for [`Outbox::in_schema`](crate::Outbox::in_schema) and [`Admin::in_schema`](crate::Admin::in_schema).
    pub fn schema(&self) -> &str {
        self.schema.as_ref().map_or("omnibox", Schema::name)
    }

    /// A group with the concurrency, timeout and retries that are set.
    pub fn group(&self, name: impl Into<String>) -> Group {
        let group = set(Group::new(name), self.concurrency.map(|count| count as usize), Group::concurrency);
        let group = set(group, self.handler_timeout, Group::timeout);
        set(group, self.retry, Group::retry)
    }

    /// Gives a builder the schema, lease and shutdown timeout that are set.
    pub fn apply<DB: Database>(&self, builder: Builder<DB>) -> Builder<DB> {
        let builder = set(builder, self.schema.as_ref().map(Schema::name), Builder::schema);
        let builder = set(builder, self.lease, Builder::lease);
        set(builder, self.shutdown_timeout, Builder::shutdown_timeout)
    }
}

fn retry(variables: &mut Variables) -> Option<Retry> {
    let retry = variables.count("RETRY_ATTEMPTS").map(Retry::attempts);
    let delays = |text: &str| {
        let (first, longest) = text.split_once("..")?;
        let retry = retry.unwrap_or_default().delays(duration(first)?, duration(longest)?);
        retry.mistake().is_none().then_some(retry)
    };
    let expected = "the first and the longest delay, from a millisecond to a year, such as `500ms..10m`";
    variables.parsed("RETRY_DELAYS", expected, delays).or(retry)
}

/// Calls a setter if there is a value for it.
fn set<T, V>(target: T, value: Option<V>, setter: impl FnOnce(T, V) -> T) -> T {
    match value {
        Some(value) => setter(target, value),
        None => target,
    }
}
