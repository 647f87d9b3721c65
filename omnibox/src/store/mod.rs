//! All SQL. Statements are written once, as templates that [`Schema::render`] fits to either database.

mod append;
mod backlog;
mod capture;
mod claims;
mod connection;
mod cursors;
mod database;
mod delayed;
mod fate;
mod handling;
mod import;
mod log;
mod marks;
mod migrate;
mod operator;
mod outage;
mod partitions;
mod prune;
mod query;
mod queues;
mod schema;
mod testing;
mod waiting;

use std::{sync::Arc, time::Instant};

pub(crate) use append::Writer;
pub(crate) use claims::Claim;
pub(crate) use connection::{Access, Tx, transact};
pub(crate) use cursors::{Lease, Progress};
pub(crate) use database::AnyTransaction;
pub use database::Database;
pub(crate) use fate::{Fate, Standing};
pub(crate) use handling::{Custody, Ended, ended_by, is_deadlock};
pub(crate) use import::Table;
pub(crate) use log::Snapshot;
pub(crate) use marks::{Seen, Xid};
pub use operator::{LostRange, MessageState, StoredMessage};
pub(crate) use outage::{Trouble, is_aborted, is_statement_timeout, trouble_in};
use parking_lot::Mutex;
pub(crate) use partitions::Reader;
pub(crate) use queues::{QueueId, Role, StreamId};
pub(crate) use schema::Schema;
use tokio::sync::Semaphore;
pub(crate) use waiting::Head;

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

    fn is_postgres(&self) -> bool {
        self.0.dialect == Dialect::Postgres
    }
}
