//! A relay's settings.

use std::{fmt, sync::Arc, time::Duration};

use super::filter::Filter;
use crate::{
    Record, Retry, Transport,
    dispatch::Policy,
    pipeline::{Pipeline, Step},
    store::Role,
    transport::{Guarded, Nature, PUBLISH_CONCURRENCY, PUBLISH_TIMEOUT, Publisher},
};

/// Begins the name of a local group's relay.
const LOCAL: &str = "local:";

pub(crate) fn local_relay_of(group: &str) -> String {
    format!("{LOCAL}{group}")
}

pub(crate) fn is_local_relay(name: &str) -> bool {
    name.starts_with(LOCAL)
}

/// A named reader of the log, with a cursor of its own. Replicas that use one name share one relay, and must
/// give it the same filter: whichever leads passes over what its own does not take.
///
/// ```
/// # use omnibox::{Relay, Retry};
/// let audit = Relay::new("audit").topics(["orders", "refunds"]).retry(Retry::attempts(50));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Relay {
    pub(crate) policy: Policy,
    pub(crate) transport: Option<Transport>,
    pub(super) filter: Filter,
}

impl Relay {
    /// The name of the relay that [`Builder::relay`](crate::Builder::relay) adds.
    pub const DEFAULT_NAME: &str = "default";

    /// A relay that is new starts at the oldest event in the log.
    pub fn new(name: impl Into<String>) -> Self {
        let policy = Policy {
            role: Role::Relay,
            name: name.into().into(),
            concurrency: PUBLISH_CONCURRENCY,
            timeout: PUBLISH_TIMEOUT,
            retry: Retry::default(),
            pipeline: Pipeline::default(),
        };
        Self { policy, transport: None, filter: Filter::default() }
    }

    /// Carries only the events of these topics.
    pub fn topics(mut self, topics: impl IntoIterator<Item: Into<String>>) -> Self {
        self.filter.topics.get_or_insert_default().extend(topics.into_iter().map(Into::into));
        self
    }

    /// Carries only the events of these types.
    pub fn event_types(mut self, types: impl IntoIterator<Item: Into<String>>) -> Self {
        self.filter.types.get_or_insert_default().extend(types.into_iter().map(Into::into));
        self
    }

    /// Carries only the events that `wanted` takes. It may be asked more than once, and must not block. An event
    /// that it panics on is stored, like one that could not be sent.
    pub fn filter(mut self, wanted: impl Fn(&Record) -> bool + Send + Sync + 'static) -> Self {
        self.filter.predicates.push(Arc::new(wanted));
        self
    }

    /// Sends through this transport in place of the service's.
    pub fn transport(self, transport: impl Into<Transport>) -> Self {
        Self { transport: Some(transport.into()), ..self }
    }

    /// Sends through this publisher in place of the service's transport.
    pub fn publisher(self, publisher: impl Publisher) -> Self {
        self.transport(Transport::from_publisher(publisher))
    }

    /// How often an event that could not be sent is tried, and how far apart.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.policy.retry = retry;
        self
    }

    /// How many calls of a [`Publisher`] run at once. Retries of stored events take half at most. The default is 64.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.policy.concurrency = calls;
        self
    }

    /// How long a call of a [`Publisher`] may take before it is dropped, as a transient failure. The default is
    /// 30 seconds. Kafka goes by its `message.timeout.ms`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.timeout = timeout;
        self
    }

    /// KeyBatches a step around every send, inside the steps that were added before. Records then leave one by one.
    pub fn step(mut self, step: impl Step) -> Self {
        self.policy.pipeline.push(step);
        self
    }

    /// Whether it has nothing to do, since local groups read the log themselves.
    pub(crate) fn is_needless(&self, transport: &Transport) -> bool {
        transport.is_local()
            && &*self.policy.name == Self::DEFAULT_NAME
            && self.filter.takes_all()
            && self.policy.pipeline.is_empty()
    }

    pub(crate) fn mistakes(&self, transport: &Transport) -> impl Iterator<Item = &'static str> {
        let Filter { topics, types, .. } = &self.filter;
        let sends = matches!(transport.0.nature(), Nature::Broker | Nature::Publisher(_));
        [
            (!sends && !self.is_needless(transport)).then_some("needs a broker or a publisher to send to"),
            is_local_relay(&self.policy.name).then_some("has a name that is kept for local groups"),
            [topics, types]
                .into_iter()
                .flatten()
                .any(|names| names.is_empty())
                .then_some("has an empty list of topics or types, and would pass over every event"),
            topics
                .iter()
                .flatten()
                .any(|topic| crate::schema::names::check_topic(topic).is_err())
                .then_some("filters on a name that no topic can have"),
        ]
        .into_iter()
        .flatten()
    }

    /// What every send of this relay goes through, first or retried.
    pub(super) fn outlet(&self, transport: Transport) -> Transport {
        let Policy { name, pipeline, timeout, .. } = &self.policy;
        let publisher = match transport.0.nature() {
            Nature::Publisher(publisher) if pipeline.is_empty() => publisher,
            Nature::Publisher(publisher) => pipeline.around(name, *timeout, publisher),
            _ if pipeline.is_empty() => return transport,
            _ => pipeline.around(name, *timeout, Arc::new(transport)),
        };
        Transport(Arc::new(Guarded::new(publisher, pipeline.deadline(*timeout), self.policy.concurrency)))
    }
}

/// The relay named `default`.
impl Default for Relay {
    fn default() -> Self {
        Self::new(Self::DEFAULT_NAME)
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay").field("policy", &self.policy).finish_non_exhaustive()
    }
}
