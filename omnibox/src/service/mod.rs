//! A service's relays and groups, run as one.

mod admin;
mod builder;

use std::{fmt, sync::Arc, time::Duration};

pub use admin::{Admin, Obstacle, Queue};
pub use builder::Builder;
use sqlx::Pool;
use tokio::task::JoinSet;

use crate::{
    Database, Error, Outbox, Result, Stats, Transport, dispatch::Context, inbox::Inbox, relay::Replica,
};

/// The background work of a service: its relays and its consumer groups. Run any number of replicas.
#[must_use = "nothing is relayed or handled until `run_until` is awaited"]
pub struct Omnibox {
    context: Arc<Context>,
    relays: Vec<Replica>,
    inboxes: Vec<Inbox>,
    shutdown_timeout: Duration,
}

impl Omnibox {
    /// Starts from the service's own pool, and a broker such as `Kafka`.
    pub fn builder<DB: Database>(pool: Pool<DB>, transport: impl Into<Transport>) -> Builder<DB> {
        Builder::new(pool, transport.into())
    }

    /// The outbox in this service's schema.
    pub fn outbox(&self) -> Outbox {
        self.context.outbox.clone()
    }

    /// Counts that stay live while the service runs.
    pub fn stats(&self) -> Stats {
        self.context.stats.clone()
    }

    /// Runs until `shutdown` ends, whatever it returns, then finishes the work in flight.
    ///
    /// It waits out outages of the database and the broker. Dropping it is as safe as a crash: nothing is
    /// lost or applied twice.
    ///
    /// # Errors
    /// [`Error::ShutdownTimedOut`], or whatever ended a background task; the others are shut down first.
    pub async fn run_until(self, shutdown: impl Future) -> Result<()> {
        let _stop_if_dropped = self.context.stop.clone().drop_guard();
        let mut tasks = JoinSet::new();
        self.relays.into_iter().for_each(|relay| drop(tasks.spawn(relay.run())));
        self.inboxes.into_iter().for_each(|inbox| drop(tasks.spawn(inbox.run())));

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
        let finished = tokio::time::timeout(self.shutdown_timeout, finish).await;
        result = result.and(finished.unwrap_or(Err(Error::ShutdownTimedOut)));
        tasks.shutdown().await;
        result
    }
}

impl fmt::Debug for Omnibox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Omnibox")
            .field("relays", &self.relays.len())
            .field("groups", &self.inboxes.len())
            .finish_non_exhaustive()
    }
}
