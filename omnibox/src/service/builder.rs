//! Gathers a service's settings, and checks them all at once.

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use sqlx::Pool;

use super::{Omnibox, component::Component, cycle::Bounds, topics::Declared};
use crate::{
    Admin, Database, Error, Group, HandlerPolicy, Handlers, Outbox, Relay, Result, Topic, Transport,
    dispatch::Policy,
    inbox::RegisteredGroup,
    observe::{Health, Stats},
    outbox::Served,
    relaying::RegisteredRelay,
    router::Router,
    schema::names::is_label,
    store::{Retention, Schema, Store},
    transport::Nature,
};

const MAX_CONCURRENCY: usize = 10_000;
const DAY: Duration = Duration::from_hours(24);

/// Sets up an [`Omnibox`].
#[must_use]
pub struct Builder<DB: Database> {
    pool: Pool<DB>,
    transport: Transport,
    schema: Result<Schema>,
    migrate: bool,
    retention: Option<Retention>,
    lease: Duration,
    shutdown_timeout: Option<Duration>,
    topics: Vec<Topic>,
    relays: Vec<Relay>,
    groups: Vec<(Group, Result<Router, Vec<String>>, Transport)>,
    bounds: Bounds,
}

impl<DB: Database> Builder<DB> {
    pub(super) fn new(pool: Pool<DB>, transport: Transport) -> Self {
        Self {
            pool,
            transport,
            schema: Ok(Schema::default()),
            migrate: false,
            retention: None,
            lease: Duration::from_secs(10),
            shutdown_timeout: None,
            topics: Vec::new(),
            relays: Vec::new(),
            groups: Vec::new(),
            bounds: Bounds { patience: Duration::from_secs(10), limit: Duration::from_mins(5) },
        }
    }

    /// Keeps the tables in this schema in place of `omnibox`. In SQLite it is the tables' prefix.
    pub fn schema(self, name: &str) -> Self {
        Self { schema: Schema::new(name), ..self }
    }

    /// Has [`build`](Self::build) create or upgrade the tables. That is safe from many replicas at once.
    pub fn migrate(self) -> Self {
        Self { migrate: true, ..self }
    }

    /// Has [`build`](Self::build) [set](Admin::set_retention) how long events and idempotency keys are kept, for every
    /// service on these tables.
    pub fn retention(self, retention: Retention) -> Self {
        Self { retention: Some(retention), ..self }
    }

    /// Declares a topic of the service's transport. The service creates it as it starts, if it is missing, and
    /// [`Admin::doctor`] says how one that exists differs. By default no other topic is created.
    pub fn topic(mut self, topic: Topic) -> Self {
        self.topics.push(topic);
        self
    }

    /// Runs the default relay, which carries what the outbox holds to the broker.
    pub fn relay(self) -> Self {
        self.relay_with(Relay::default())
    }

    /// Runs a named relay.
    pub fn relay_with(mut self, relay: Relay) -> Self {
        self.relays.push(relay);
        self
    }

    /// Runs a consumer group, given by name or as a [`Group`], on the topics of its handlers.
    pub fn consume<S>(self, group: impl Into<Group>, handlers: Handlers<S, DB>, state: S) -> Self
    where
        S: Clone + Send + Sync + 'static,
    {
        let transport = self.transport.clone();
        self.consume_from(transport, group, handlers, state)
    }

    /// Like [`consume`](Self::consume), on this transport in place of the service's.
    pub fn consume_from<S>(
        mut self,
        transport: impl Into<Transport>,
        group: impl Into<Group>,
        handlers: Handlers<S, DB>,
        state: S,
    ) -> Self
    where
        S: Clone + Send + Sync + 'static,
    {
        let group = group.into();
        let router = handlers.into_router(&group.policy.name, state);
        self.groups.push((group, router, transport.into()));
        self
    }

    /// How long after a replica dies the others take its relays and its waiting messages over. The default is
    /// 10 seconds.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How long a shutdown waits for work in flight. The default is the longest handler timeout plus 10 seconds.
    pub fn shutdown_timeout(self, timeout: Duration) -> Self {
        Self { shutdown_timeout: Some(timeout), ..self }
    }

    /// How long [`run_once`](Omnibox::run_once) waits while nothing moves: for a broker that is down, for another
    /// replica, or for a group's next record. The default is 10 seconds.
    pub fn cycle_patience(self, patience: Duration) -> Self {
        Self { bounds: Bounds { patience, ..self.bounds }, ..self }
    }

    /// When [`run_once`](Omnibox::run_once) stops taking work, however much is left. The default is 5 minutes.
    pub fn cycle_limit(self, limit: Duration) -> Self {
        Self { bounds: Bounds { limit, ..self.bounds }, ..self }
    }

    /// Checks everything, and registers the relays and groups in the database. It needs no broker.
    ///
    /// # Errors
    /// [`Error::Setup`] lists every mistake in the settings and the handlers, and comes before any SQL runs.
    pub async fn build(self) -> Result<Omnibox> {
        let mistakes = self.mistakes();
        if !mistakes.is_empty() {
            return Err(Error::Setup(mistakes));
        }
        let schema = self.schema?;
        let store = Store::new(self.pool, schema.clone());
        if self.migrate {
            store.migrate().await?;
        }
        store.ensure_migrated().await?;
        store.check_sequences().await?;
        let admin = Admin::of(store.clone());
        if let Some(retention) = self.retention {
            admin.set_retention(retention).await?;
        }
        for topic in &self.topics {
            admin.declare_topic(topic).await?;
        }

        let timeouts = self.groups.iter().filter_map(|(group, router, _)| {
            Some(router.as_ref().ok()?.longest_timeout(group.policy.timeout))
        });
        let longest = timeouts.max().unwrap_or_default();
        let mut components = Vec::new();
        for relay in self.relays {
            let transport = relay.transport.as_ref().unwrap_or(&self.transport).clone();
            if !relay.is_needless(&transport) {
                components.push(Arc::new(Component::Relay(
                    Box::new(RegisteredRelay::register(&store, relay).await?),
                    transport,
                )));
            }
        }
        for (group, router, transport) in self.groups {
            let group =
                RegisteredGroup::register(&store, group, router.map_err(Error::Setup)?, transport.is_local())
                    .await?;
            let feed = if transport.is_local() {
                Some(Box::new(RegisteredRelay::register_local(&store, &group.settings.policy.name).await?))
            } else {
                None
            };
            components.push(Arc::new(Component::Group(Box::new(group), transport, feed)));
        }
        Ok(Omnibox {
            store,
            _served: Served::new(&schema),
            outbox: Outbox::of(schema),
            stats: Stats::default(),
            lease: self.lease,
            health: Health::default(),
            components,
            topics: Arc::new(Declared::new(self.topics, self.transport)),
            shutdown_timeout: self.shutdown_timeout.unwrap_or(longest + Duration::from_secs(10)),
            bounds: self.bounds,
        })
    }

    fn mistakes(&self) -> Vec<String> {
        let mut mistakes = Vec::new();
        if let Err(Error::Setup(found)) = &self.schema {
            mistakes.extend_from_slice(found);
        }
        if self.relays.is_empty() && self.groups.is_empty() {
            mistakes.push("there is nothing to instance: call `.relay()`, `.consume(..)` or both".into());
        }
        if !(Duration::from_millis(500)..=DAY).contains(&self.lease) {
            mistakes.push("the lease must be from half a second to a day".into());
        }
        if self.bounds.patience.is_zero() || self.bounds.limit.is_zero() {
            mistakes.push("a cycle's patience and limit must be more than zero".into());
        }
        let mut topics = HashSet::new();
        for topic in &self.topics {
            mistakes.extend(topic.mistakes());
            if !topics.insert(topic.name()) {
                mistakes.push(format!("topic {:?} is declared twice", topic.name()));
            }
        }
        let mut names = HashSet::new();
        for policy in self
            .relays
            .iter()
            .map(|relay| &relay.policy)
            .chain(self.groups.iter().map(|(group, ..)| &group.policy))
        {
            let (role, name) = (policy.role.as_str(), &policy.name);
            let repeated = (!names.insert((role, name))).then_some("is added twice");
            mistakes.extend(
                policy_mistakes(policy).chain(repeated).map(|mistake| format!("{role} {name:?} {mistake}")),
            );
        }
        for relay in &self.relays {
            let (name, transport) = (&relay.policy.name, relay.transport.as_ref().unwrap_or(&self.transport));
            mistakes.extend(relay.mistakes(transport).map(|mistake| format!("relay {name:?} {mistake}")));
            mistakes.extend(transport.0.mistakes(&[]));
        }
        for (group, router, transport) in &self.groups {
            if let Nature::Publisher(_) = transport.0.nature() {
                mistakes.push(format!(
                    "group {:?} needs a broker or a source to consume from",
                    group.policy.name
                ));
            }
            mistakes.extend(transport.0.mistakes(&router.as_ref().map(Router::topics).unwrap_or_default()));
            mistakes.extend(router.as_ref().err().into_iter().flatten().cloned());
        }
        mistakes.extend(self.transport.0.mistakes(&[]));
        // Relays and groups that share a transport each find its mistakes.
        let mut seen = HashSet::new();
        mistakes.retain(|mistake| seen.insert(mistake.clone()));
        mistakes
    }
}

fn policy_mistakes(policy: &Policy) -> impl Iterator<Item = &'static str> {
    let Policy { name, concurrency, timeout, retry, .. } = policy;
    let named = is_label(name) && !name.contains(char::is_control);
    [
        (!named).then_some("needs a name of 1 to 255 bytes, with no control characters"),
        (!(1..=MAX_CONCURRENCY).contains(concurrency)).then_some("needs a concurrency from 1 to 10,000"),
    ]
    .into_iter()
    .chain(HandlerPolicy::new().timeout(*timeout).retry(*retry).mistakes())
    .flatten()
}

impl<DB: Database> fmt::Debug for Builder<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups: Vec<_> = self.groups.iter().map(|(group, ..)| group).collect();
        f.debug_struct("Builder")
            .field("relays", &self.relays)
            .field("groups", &groups)
            .finish_non_exhaustive()
    }
}
