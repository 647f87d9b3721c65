//! A service's relays and groups, run as one.

mod admin;
mod builder;
mod cycle;
mod import;
mod parts;
mod signals;

use std::{fmt, sync::Arc, time::Duration};

pub use admin::{Admin, Obstacle, Queue};
pub use builder::Builder;
pub use cycle::Cycle;
pub use import::{Imported, OmniBoxInbox};
pub use signals::shutdown_signal;
use sqlx::Pool;
use tokio::{sync::RwLock, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    Database, Error, Outbox, Result, Stats, Transport,
    dispatch::Context,
    inbox::{Inbox, RegisteredGroup},
    relay::{RegisteredRelay, Replica},
    store::Store,
    transport::Loopback,
};

/// The background work of a service: its relays and its consumer groups. Run any number of replicas.
#[must_use = "nothing is relayed or handled until `run_until` is awaited"]
pub struct Omnibox {
    store: Store,
    outbox: Outbox,
    stats: Stats,
    lease: Duration,
    relays: Vec<(RegisteredRelay, Transport)>,
    groups: Vec<(RegisteredGroup, Feed)>,
    shutdown_timeout: Duration,
    bounds: cycle::Bounds,
}

/// Where a group's records come from.
enum Feed {
    Transport(Transport),
    Log(Box<RegisteredRelay>),
}

/// The relays and groups from one start to one stop.
struct Run {
    context: Arc<Context>,
    relays: Vec<Arc<Replica>>,
    inboxes: Vec<Arc<Inbox>>,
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

    /// Runs until `shutdown` ends, whatever it returns, then finishes the work in flight.
    ///
    /// It waits out outages of the database and the broker. Dropping it is as safe as a crash: nothing is
    /// lost or applied twice.
    ///
    /// # Errors
    /// [`Error::ShutdownTimedOut`], or whatever ended a background task; the others are shut down first.
    pub async fn run_until(self, shutdown: impl Future) -> Result<()> {
        self.start().until(shutdown, self.shutdown_timeout).await
    }

    fn start(&self) -> Run {
        let context = Arc::new(Context {
            store: self.store.clone(),
            outbox: self.outbox.clone(),
            stop: CancellationToken::new(),
            lease: self.lease,
            stats: self.stats.clone(),
            company: RwLock::default(),
        });
        let start =
            |relay: &RegisteredRelay, to: &Transport| Arc::new(relay.start(context.clone(), to.clone()));
        let mut relays: Vec<_> = self.relays.iter().map(|(relay, to)| start(relay, to)).collect();
        let mut inboxes = Vec::new();
        for (group, feed) in &self.groups {
            let transport = match feed {
                Feed::Transport(transport) => transport.clone(),
                Feed::Log(relay) => {
                    let loopback = Transport(Arc::new(Loopback::new()));
                    relays.push(start(relay, &loopback));
                    loopback
                }
            };
            inboxes.push(Arc::new(group.start(context.clone(), transport)));
        }
        Run { context, relays, inboxes }
    }
}

impl Run {
    async fn until(&self, shutdown: impl Future, shutdown_timeout: Duration) -> Result<()> {
        let _stop_if_dropped = self.context.stop.clone().drop_guard();
        let mut tasks = JoinSet::new();
        self.relays.iter().for_each(|relay| drop(tasks.spawn(relay.clone().run())));
        self.inboxes.iter().for_each(|inbox| drop(tasks.spawn(inbox.clone().run())));

        let mut result = tokio::select! {
            _signal = shutdown => {
                self.context.stop.cancel();
                Ok(())
            }
            Some(ended) = tasks.join_next() => ended.map_err(Error::task).flatten(),
        };
        self.context.stop.cancel();
        let finish = async {
            let mut result = Ok(());
            while let Some(ended) = tasks.join_next().await {
                result = result.and(ended.map_err(Error::task).flatten());
            }
            result
        };
        let finished = tokio::time::timeout(shutdown_timeout, finish).await;
        result = result.and(finished.unwrap_or(Err(Error::ShutdownTimedOut)));
        tasks.shutdown().await;
        result
    }
}

impl fmt::Debug for Omnibox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Omnibox")
            .field("relays", &self.relays.len())
            .field("groups", &self.groups.len())
            .finish_non_exhaustive()
    }
}
