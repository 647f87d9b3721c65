//! A service's relays and groups, run as one.

mod builder;
mod chores;
mod component;
mod cycle;
mod gauges;
mod generation;
mod instance;
mod signals;
mod topics;

use std::{fmt, sync::Arc, time::Duration};

pub use builder::Builder;
pub use cycle::Cycle;
pub use signals::shutdown_signal;
use sqlx::Pool;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use self::{component::Component, generation::Generation, instance::Instance, topics::Declared};
use crate::{
    Admin, Database, Outbox, Result, Transport,
    dispatch::{Context, Dispatcher, Observer},
    observe::{Health, Stats, spans::OWN_SYSTEM},
    store::{Process, Store},
};

/// The background work of a service: its relays and its consumer groups. Run any number of replicas.
#[must_use = "nothing is relayed or handled until `run_until` is awaited"]
pub struct Omnibox {
    store: Store,
    outbox: Outbox,
    _served: crate::outbox::Served,
    stats: Stats,
    lease: Duration,
    health: Health,
    components: Vec<Arc<Component>>,
    topics: Arc<Declared>,
    shutdown_timeout: Duration,
    bounds: cycle::Bounds,
}

impl Omnibox {
    /// Starts from the service's own pool, and a broker such as `Kafka`.
    pub fn builder<DB: Database>(pool: Pool<DB>, transport: impl Into<Transport>) -> Builder<DB> {
        Builder::new(pool, transport.into())
    }

    /// The outbox in this service's schema.
    pub fn outbox(&self) -> Outbox {
        self.outbox.clone()
    }

    /// Counts that stay live while the service runs.
    pub fn stats(&self) -> Stats {
        self.stats.clone()
    }

    /// Liveness and readiness, which stay live while the service runs.
    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// The operator's interface to this service's schema.
    pub fn admin(&self) -> Admin {
        Admin::of(self.store.clone())
    }

    /// Runs until `shutdown` ends, whatever it returns, then finishes the work in flight.
    ///
    /// It waits out outages of the database and the broker. Dropping it is as safe as a crash: nothing is
    /// lost or applied twice.
    ///
    /// # Errors
    /// [`Error::ShutdownTimedOut`](crate::Error::ShutdownTimedOut), or whatever ended a background task; the others are shut down first.
    pub async fn run_until(self, shutdown: impl Future) -> Result<()> {
        self.start().until(shutdown).await
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// A group's dispatcher, as after a start, but not running: the test kit takes its steps.
    pub(crate) fn dispatcher(&self, group: &str, observer: Arc<dyn Observer>) -> Option<Arc<Dispatcher>> {
        let is_it = |component: &&Arc<Component>| component.group() == Some(group);
        let (component, shared) = (self.components.iter().find(is_it)?, self.start().shared.clone());
        let shared = Context { observer: Some(observer), ..shared };
        Some(component.parts(&shared, &Generation::unwitnessed(component.queues())).inbox?.dispatcher.clone())
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = &str> {
        self.components.iter().filter_map(|component| component.group())
    }

    fn start(&self) -> Arc<Instance> {
        let name = format!("{}:{}", whoami::hostname().unwrap_or_default(), std::process::id());
        let shared = Context {
            store: self.store.clone(),
            outbox: self.outbox.clone(),
            stop: CancellationToken::new(),
            stats: self.stats.clone(),
            health: self.health.clone(),
            process: Process { id: Uuid::new_v4(), name, lease: self.lease },
            witnesses: Arc::default(),
            salts: Default::default(),
            system: OWN_SYSTEM,
            isolation: Arc::default(),
            observer: None,
        };
        let components =
            self.components.iter().map(|component| (component.clone(), Default::default())).collect();
        Arc::new(Instance {
            shared,
            components,
            topics: self.topics.clone(),
            queues_read: Default::default(),
            shutdown_timeout: self.shutdown_timeout,
        })
    }
}

impl fmt::Debug for Omnibox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Omnibox")
            .field(
                "queues",
                &Vec::from_iter(self.components.iter().map(|component| &component.policy().name)),
            )
            .finish_non_exhaustive()
    }
}
