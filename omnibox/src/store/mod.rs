//! All SQL. Statements are written once, as templates that [`Schema::render`] fits to either database.
//!
//! The files here are what every statement needs. The folders hold the statements, by subject.

mod connection;
mod database;
mod encoding;
mod groups;
mod log;
mod messages;
mod migrate;
mod outage;
mod query;
mod queues;
mod schema;
mod session;
mod testing;
mod text;
mod topics;
mod upkeep;

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

pub(crate) use connection::{Access, Connection, Tx, transact};
pub(crate) use database::AnyTransaction;
pub use database::Database;
pub use groups::LostRange;
pub(crate) use groups::{
    Again, Basis, Checkpoint, Erasures, HandledBefore, Handover, MARK_MARGIN, Progressed, Reader, Seen,
    Table, Whose, Witnesses, witnessed,
};
pub use log::{Capture, Events, LoggedEvent, Operation, Published, Untaken};
pub(crate) use log::{
    Lease, MOST_UNSAVED, Outline, PUBLISHED, PassedOver, Place, Positions, Progress, ReplayKey,
    RunningReplay, Scope, Snapshot, Stage, Writer,
};
pub(crate) use messages::{
    Claim, Head, HeadName, Heads, Onward, Prefetch, Settlement, StoredOutcome, StoredState, Way,
};
pub use messages::{Count, MessageState, Messages, Setback, StoredMessage};
pub(crate) use outage::{Trouble, is_aborted, is_statement_timeout, trouble_in};
use parking_lot::Mutex;
pub use queues::Queue;
pub(crate) use queues::{QueueId, QueueRow, Role, StreamId};
pub(crate) use schema::Schema;
pub(crate) use session::{Ahead, Ended, Session, ended_by, is_deadlock};
use tokio::sync::Semaphore;
pub use topics::Topic;
pub use upkeep::{Action, Retention, Slowdown};
pub(crate) use upkeep::{AuditEntry, Flaw, Process, Salts, TABLES_CHORE, WENT_BACK};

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
    /// Whether its text holds any character.
    has_unicode: OnceLock<bool>,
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
            has_unicode: OnceLock::new(),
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

/// A statement that gives one row for each of these.
fn count_or_delete(these: &str, delete: bool) -> String {
    if delete { format!("DELETE {these} RETURNING 1") } else { format!("SELECT 1 {these}") }
}
