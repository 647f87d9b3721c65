//! All SQL. Statements are written once, as templates that [`Schema::render`] fits to either database.

mod actions;
mod append;
mod backlog;
mod capture;
mod census;
mod checks;
mod chores;
mod claims;
mod clear;
mod connection;
mod cursors;
mod database;
mod delayed;
mod events;
mod fate;
mod handling;
mod heads;
mod history;
mod import;
mod log;
mod marks;
mod migrate;
mod outage;
mod partitions;
mod prune;
mod query;
mod queues;
mod replicas;
mod rewind;
mod schema;
mod selection;
mod stored;
mod testing;
mod text;
mod waiting;

use std::{sync::Arc, time::Instant};

pub use actions::Action;
pub(crate) use actions::Deed;
pub(crate) use append::Writer;
pub use census::Count;
pub(crate) use checks::Flaw;
pub use chores::Retention;
pub(crate) use chores::TABLES_CHORE;
pub(crate) use claims::Claim;
pub(crate) use connection::{Access, Tx, transact};
pub(crate) use cursors::{Lease, Progress};
pub(crate) use database::AnyTransaction;
pub use database::Database;
pub(crate) use events::Runs;
pub use events::{Events, LoggedEvent};
pub(crate) use fate::{Fate, Standing};
pub(crate) use handling::{Custody, Ended, ended_by, is_deadlock};
pub(crate) use heads::{Head, RUN_BYTES, Run};
pub use history::Setback;
pub(crate) use import::Table;
pub(crate) use log::Snapshot;
pub(crate) use marks::Seen;
pub(crate) use outage::{Trouble, is_aborted, is_statement_timeout, trouble_in};
use parking_lot::Mutex;
pub use partitions::LostRange;
pub(crate) use partitions::Reader;
pub use queues::Queue;
pub(crate) use queues::{QueueId, QueueRow, Role, StreamId};
pub(crate) use replicas::Process;
pub(crate) use rewind::Again;
pub(crate) use schema::Schema;
pub use selection::Messages;
pub(crate) use selection::Way;
pub use stored::{MessageState, StoredMessage};
pub(crate) use text::storable;
use tokio::sync::Semaphore;

use self::database::{AnyPool, Dialect, each_driver};

/// The tables of one schema, behind the user's pool.
#[derive(Clone)]
pub(crate) struct Store(Arc<Shared>);

struct Shared {
    pool: AnyPool,
    dialect: Dialect,
    schema: Schema,
    /// Connections that workers may hold at once.
    worker_share: Semaphore,
    /// Since when, and until when, we have had SQLite's one write lock without a rest.
    stint: Mutex<(Instant, Instant)>,
}

impl Store {
    pub(crate) fn new<DB: Database>(pool: sqlx::Pool<DB>, schema: Schema) -> Self {
        let connections = pool.options().get_max_connections() as usize;
        let pool = DB::erase_pool(pool);
        let dialect = each_driver!(AnyPool, &pool, |_pool, dialect| dialect);
        let worker_share = match dialect {
            // The rest is for the host application and the leases.
            Dialect::Postgres => connections.saturating_sub((connections / 5).max(2)).max(1),
            Dialect::Sqlite => 1,
        };
        Self(Arc::new(Shared {
            pool,
            dialect,
            schema,
            worker_share: Semaphore::new(worker_share),
            stint: Mutex::new((Instant::now(), Instant::now())),
        }))
    }

    pub(crate) fn schema(&self) -> &Schema {
        &self.0.schema
    }

    pub(crate) fn is_postgres(&self) -> bool {
        self.0.dialect == Dialect::Postgres
    }
}

/// For `LIMIT`, which takes no more than this.
fn as_limit(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}
