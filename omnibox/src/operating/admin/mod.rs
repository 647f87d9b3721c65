//! What an operator sees and does. The `omnibox` command is built on this alone.

mod capture;
mod control;
mod deploys;
mod doctor;
mod erase;
mod events;
mod import;
mod json;
mod messages;
mod pruning;
mod rewind;
mod status;
mod topics;
mod why;

use std::{fmt, sync::Arc};

pub use deploys::{Blocked, Obstacle};
pub(crate) use doctor::STALL;
pub use doctor::{Finding, Severity};
pub use erase::Erased;
pub use events::{Replay, Tail};
pub use import::{Imported, OmniBoxInbox};
pub use rewind::{Rewind, Rewound};
use sqlx::Pool;
pub use status::{PartitionLag, QueueStatus, RelayStatus, Status};
pub use why::{Delayed, Explanation, Hold, LatestEvent, Stopped, Wait, Whereabouts};

pub use crate::store::{
    Action, Capture, Count, Events, LoggedEvent, LostRange, MessageState, Messages, Operation, Queue,
    Retention, Setback, Slowdown, StoredMessage, Untaken,
};
use crate::{
    Database, Error, Result,
    store::{AuditEntry, QueueRow, Schema, Store, transact},
};

/// Looks into the tables and changes them, safely beside running services. Each change but a migration is
/// [on record](Self::actions).
///
/// Long work is done in many transactions; if it is cut short, what was done stands, and calling it again does the rest.
///
/// ```
/// # use omnibox::admin::{Admin, MessageState, Messages, Queue};
/// # async fn run(pool: sqlx::PgPool) -> omnibox::Result<()> {
/// let admin = Admin::new(pool).acting_as("the billing console");
/// let dead = Messages::of(Queue::group("billing")).state(MessageState::Dead);
/// if admin.dry_run().retry(dead.clone()).await? < 100 {
///     admin.retry(dead).await?;
/// }
/// # Ok(())
/// # }
/// ```
///
/// # Errors
/// These are common to the methods, which list only their own:
///
/// - [`Error::Database`] if the database fails, and [`Error::Transport`] if a broker that is asked does.
/// - [`Error::NotMigrated`] if the tables are missing or out of date.
/// - [`Error::UnknownQueue`] for a relay or group that has never run on this database.
#[derive(Clone)]
pub struct Admin {
    pub(crate) store: Store,
    actor: Option<Arc<str>>,
    dry_run: bool,
    progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

/// How far a stage of long work has come.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// What it goes through, such as `log` or `marks`.
    pub stage: &'static str,
    /// From 0 to 1.
    pub fraction: f64,
}

impl Admin {
    /// For the default schema, `omnibox`.
    pub fn new<DB: Database>(pool: Pool<DB>) -> Self {
        Self::of(Store::new(pool, Schema::default()))
    }

    /// For another schema.
    ///
    /// # Errors
    /// [`Error::Setup`] unless the name is a plain lower-case identifier.
    pub fn in_schema<DB: Database>(pool: Pool<DB>, schema: &str) -> Result<Self> {
        Ok(Self::of(Store::new(pool, Schema::new(schema)?)))
    }

    pub(crate) fn of(store: Store) -> Self {
        Self { store, actor: None, dry_run: false, progress: None }
    }

    /// Records its actions under this name. The default is the process's `user@host`.
    #[must_use]
    pub fn acting_as(&self, actor: &str) -> Self {
        Self { actor: Some(actor.into()), ..self.clone() }
    }

    /// Changes nothing. `retry`, `discard`, `replay`, `cancel_replays`, `retire`, `rewind` and `erase` say what they would do, and
    /// any other change is an [`Error::Refused`].
    #[must_use]
    pub fn dry_run(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    /// Calls this between the steps of long work.
    #[must_use]
    pub fn on_progress(&self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self.clone() }
    }

    /// Creates or upgrades the tables, and returns how many migrations that took.
    ///
    /// It is safe from many replicas at once, and does not touch sqlx's own `_sqlx_migrations`.
    pub async fn migrate(&self) -> Result<usize> {
        self.for_real()?.migrate().await
    }

    /// How many migrations the tables have had; 0 if there are none.
    pub async fn applied_migrations(&self) -> Result<usize> {
        self.store.applied_migrations().await
    }

    /// The SQL that [`migrate`](Self::migrate) would run after this many migrations, for a tool of your own to run in
    /// one transaction. It makes no connection.
    pub fn migration_sql(&self, applied: usize) -> String {
        self.store.migration_sql(applied)
    }

    /// The latest actions, newest first.
    pub async fn actions(&self, limit: usize) -> Result<Vec<Action>> {
        self.store.ensure_migrated().await?;
        transact!(self.store, OperatorRead, |tx| tx.actions(limit).await?)
    }

    /// The store, for a change that has no dry run.
    fn for_real(&self) -> Result<&Store> {
        if self.dry_run { Err(Error::Refused("this has no dry run".into())) } else { Ok(&self.store) }
    }

    fn audit(&self, action: &'static str, subject: impl ToString) -> AuditEntry {
        let user = || {
            format!("{}@{}", whoami::username().unwrap_or_default(), whoami::hostname().unwrap_or_default())
        };
        AuditEntry {
            actor: self.actor.as_deref().map_or_else(user, Into::into),
            action,
            subject: subject.to_string(),
            id: None,
        }
    }

    /// Records a change that has been made in transactions of its own.
    async fn record(&self, action: &'static str, subject: impl ToString, affected: usize) -> Result<()> {
        let mut audit = self.audit(action, subject);
        transact!(self.store, Write, |tx| tx.record(&mut audit, affected).await?)
    }

    fn report(&self, stage: &'static str, done: f64, of: f64) {
        self.progress
            .as_ref()
            .inspect(|report| report(Progress { stage, fraction: (done / of.max(1.0)).clamp(0.0, 1.0) }));
    }

    async fn queues(&self) -> Result<Vec<QueueRow>> {
        self.store.ensure_migrated().await?;
        transact!(self.store, Report, |tx| tx.queues().await?)
    }

    async fn find(&self, queue: &Queue) -> Result<QueueRow> {
        among(&self.queues().await?, queue).cloned()
    }
}

fn among<'a>(queues: &'a [QueueRow], queue: &Queue) -> Result<&'a QueueRow> {
    queues.iter().find(|row| row.queue == *queue).ok_or_else(|| {
        let known: Vec<_> = queues.iter().map(|row| row.queue.to_string()).collect();
        Error::UnknownQueue(if known.is_empty() {
            queue.to_string()
        } else {
            format!("{queue}, only {}", known.join(", "))
        })
    })
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin")
            .field("schema", &self.store.schema().name())
            .field("dry_run", &self.dry_run)
            .finish_non_exhaustive()
    }
}
