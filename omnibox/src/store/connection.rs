//! Connections and transactions that omnibox opens for itself.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt as _;
use sqlx::{AssertSqlSafe, Connection as _, Pool, pool::PoolConnection};
use tokio::{runtime::Handle, sync::SemaphorePermit};

use super::{
    AnyTransaction, Store,
    database::{AnyConnection, AnyPool, AnyPooled, AnyRow, each_driver},
    outage::name_standby,
    query::{Query, Row, within},
    session::GUARD,
};

/// How long the server lets one of our own statements run.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(15);
const OPERATOR_TIMEOUT: Duration = Duration::from_mins(10);
/// How much longer than the server we wait, and how long it lets a frozen process keep its locks.
const GRACE: Duration = Duration::from_secs(5);
/// How long the pool's ping of a connection may go unanswered before the connection is dropped.
const PING_DEADLINE: Duration = Duration::from_secs(3);
/// A writer that SQLite keeps waiting looks again every 100 ms, and by default gives up after 5 s.
const SQLITE_REST: Duration = Duration::from_millis(110);
const SQLITE_STINT: Duration = Duration::from_secs(1);

/// What a connection is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Reading from one snapshot of the primary.
    Read,
    /// Like `Read`, for what is only shown to an operator. A standby may serve it.
    Report,
    /// Leases, claims and other short writes.
    Write,
    /// Writing on behalf of a message, within the workers' share of the pool.
    Worker,
    /// Like `Worker`, for reading.
    WorkerRead,
    /// Like `Worker`, for handlers that may take this long.
    Handler(Duration),
    /// An operator's work, which may search a whole table or wait for a handler.
    Operator,
    /// Like `Operator`, for reading. A standby may serve it.
    OperatorRead,
    /// Migrations, which take as long as they take.
    Schema,
}

impl Access {
    fn only_reads(self) -> bool {
        matches!(self, Self::Read | Self::Report | Self::WorkerRead | Self::OperatorRead)
    }

    /// What follows the isolation level. A standby lags, and its snapshots list no running transactions, so nothing
    /// may be decided by what it says. It refuses a write by itself.
    fn mode(self) -> &'static str {
        match self {
            // Asking for the right to write tells a standby apart, at the cost of no query.
            Self::Read | Self::WorkerRead => "READ WRITE; SET TRANSACTION READ ONLY",
            Self::Report | Self::OperatorRead => "READ ONLY",
            _ => "",
        }
    }

    fn statement_timeout(self) -> Duration {
        if matches!(self, Self::Operator | Self::OperatorRead) { OPERATOR_TIMEOUT } else { STATEMENT_TIMEOUT }
    }

    fn deadline(self) -> Option<Duration> {
        match self {
            Self::Handler(timeout) => Some(timeout.saturating_add(GRACE)),
            Self::Schema => None,
            _ => Some(self.statement_timeout() + GRACE),
        }
    }

    /// For a statement, and for an idle transaction, in milliseconds.
    pub(super) fn timeouts(self) -> [u128; 2] {
        let timeouts = match self {
            Self::Handler(timeout) => [timeout.saturating_add(GRACE / 5), timeout.saturating_add(GRACE)],
            _ => [self.statement_timeout(), GRACE],
        };
        timeouts.map(|time| time.as_millis().clamp(1, i32::MAX as u128))
    }

    /// Unless it `sets_timeouts`, its first statement must.
    fn begin_postgres(self, store: &Store, sets_timeouts: bool) -> String {
        let [statement, idle] = self.timeouts();
        let timeouts = match sets_timeouts {
            true => format!(
                "SET LOCAL statement_timeout = {statement}; SET LOCAL idle_in_transaction_session_timeout = {idle}; "
            ),
            false => String::new(),
        };
        let isolation = if self.only_reads() { "REPEATABLE READ" } else { "READ COMMITTED" };
        let settings = match self {
            Self::Schema => "SET LOCAL statement_timeout = 0; SET LOCAL client_min_messages = warning".into(),
            Self::Handler(_) => format!(
                "{timeouts}DECLARE {GUARD} NO SCROLL CURSOR WITH HOLD FOR SELECT {}refuse_commit()",
                store.schema().prefix(store.0.dialect)
            ),
            // Our tables swing between empty and huge faster than their statistics follow.
            _ => format!(
                "{timeouts}SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off"
            ),
        };
        format!("BEGIN ISOLATION LEVEL {isolation} {}; {settings}", self.mode())
    }

    fn begin_sqlite(self) -> &'static str {
        match self {
            _ if self.only_reads() => "BEGIN",
            Self::Handler(_) => "BEGIN IMMEDIATE; SAVEPOINT omnibox_handler",
            // A deferred transaction that reads first fails at its first write if another wrote meanwhile.
            _ => "BEGIN IMMEDIATE",
        }
    }
}

/// A connection from the user's pool.
pub(crate) struct Connection<'s> {
    pooled: AnyPooled,
    store: &'s Store,
    access: Access,
    /// Set while a transaction is open, so that it stays set if that is cut short.
    in_doubt: bool,
    share: Option<SemaphorePermit<'s>>,
}

impl Store {
    pub(crate) async fn connect(&self, access: Access) -> sqlx::Result<Connection<'_>> {
        let shared = match access {
            Access::Worker | Access::Handler(_) => true,
            // SQLite's own waiting is not fair.
            Access::Write | Access::Operator | Access::Schema => !self.is_postgres(),
            Access::WorkerRead => self.is_postgres(),
            Access::Read | Access::Report | Access::OperatorRead => false,
        };
        let share = if shared { self.0.worker_share.acquire().await.ok() } else { None };
        if shared && !self.is_postgres() {
            self.rest().await;
        }
        let pooled = each_driver!(AnyPool, &self.0.pool, |pool| same!(AnyPooled)(self.acquire(pool).await?));
        Ok(Connection { pooled, store: self, access, in_doubt: false, share })
    }

    /// Reads in one round trip, for the polls of a service that has nothing to do.
    pub(super) async fn glance<T>(
        &self,
        template: &str,
        read: impl Fn(&Row) -> sqlx::Result<T>,
    ) -> sqlx::Result<Vec<T>> {
        // The rows come as text, and sqlx reads times in one form only.
        let times =
            if self.is_postgres() { "SET LOCAL DateStyle = ISO; SET LOCAL TimeZone = UTC;" } else { "" };
        self.in_one_trip(Access::Read, &format!("{times}{template}"), read).await
    }

    /// Runs a statement without arguments as a transaction. It is planned anew each time, so it stays on an index as
    /// its table grows.
    pub(super) async fn in_one_trip<T>(
        &self,
        access: Access,
        template: &str,
        read: impl Fn(&Row) -> sqlx::Result<T>,
    ) -> sqlx::Result<Vec<T>> {
        let mut connection = self.connect(access).await?;
        // A serializable read could fail the host's writers.
        let template = &if self.is_postgres() {
            format!(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED {}; SET LOCAL statement_timeout = {}; {template}",
                access.mode(),
                access.statement_timeout().as_millis()
            )
        } else {
            template.into()
        };
        connection.in_doubt = true;
        let inner = each_driver!(AnyPooled, &mut connection.pooled, |inner| same!(AnyConnection)(inner));
        let rows = Query::new(inner, self.schema(), template, access.deadline())
            .unprepared()
            .all(read)
            .await
            .map_err(name_standby)?;
        connection.in_doubt = false;
        Ok(rows)
    }

    /// After a failover, idle connections may be open and silent. The pool would spend its whole timeout on each.
    async fn acquire<DB: sqlx::Database>(&self, pool: &Pool<DB>) -> sqlx::Result<PoolConnection<DB>> {
        // Boxed, or its many kilobytes would be part of every future that reaches the database, and of their stack frames.
        let acquire = || Box::pin(pool.acquire());
        for _ in 0..if self.is_postgres() { pool.num_idle() } else { 0 } {
            match tokio::time::timeout(PING_DEADLINE, acquire()).await {
                Ok(acquired) => return acquired,
                Err(_) if pool.num_idle() == 0 => break,
                Err(_) => {}
            }
        }
        acquire().await
    }

    /// Leaves SQLite's write lock alone now and then, so that a backlog cannot starve the host's writers.
    async fn rest(&self) {
        let (since, until) = *self.0.stint.lock();
        let rested = until.elapsed() >= SQLITE_REST;
        if rested || since.elapsed() >= SQLITE_STINT {
            tokio::time::sleep_until((until + SQLITE_REST).into()).await;
            self.0.stint.lock().0 = Instant::now();
        }
    }
}

impl Connection<'_> {
    pub(crate) async fn begin(&mut self) -> sqlx::Result<Tx<'_>> {
        let Self { store, access, .. } = *self;
        let begin = if store.is_postgres() {
            access.begin_postgres(store, true)
        } else {
            access.begin_sqlite().into()
        };
        self.in_doubt = true;
        let inner = each_driver!(AnyPooled, &mut self.pooled, |connection| {
            same!(AnyTransaction)(
                within(access.deadline(), connection.begin_with(AssertSqlSafe(begin)))
                    .await
                    .map_err(name_standby)?,
            )
        });
        Ok(Tx { inner, store, access, in_doubt: &mut self.in_doubt })
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        if self.share.is_some() && !self.store.is_postgres() {
            self.store.0.stint.lock().1 = Instant::now();
        }
        // SQLite's always rolls back, and closing it could drop an in-memory database.
        if !self.store.is_postgres() {
            return;
        }
        // The pool would wait without a deadline: for whatever is still running on it, and for its own ping.
        each_driver!(AnyPooled, &mut self.pooled, |connection| match Handle::try_current() {
            Ok(runtime) if !self.in_doubt => {
                runtime.spawn(tokio::time::timeout(PING_DEADLINE, connection.return_to_pool()));
            }
            _ => connection.close_on_drop(),
        });
    }
}

/// An open transaction. Each file of the store adds its own statements to it.
pub(crate) struct Tx<'c> {
    inner: AnyTransaction<'c>,
    pub(super) store: &'c Store,
    pub(super) access: Access,
    in_doubt: &'c mut bool,
}

impl<'c> Tx<'c> {
    pub(super) fn query(&mut self, template: &str) -> Query<'_> {
        let connection = each_driver!(AnyTransaction, &mut self.inner, |tx| same!(AnyConnection)(tx));
        Query::new(connection, self.store.schema(), template, self.access.deadline())
    }

    /// Runs several statements in one round trip.
    pub(super) async fn script(&mut self, sql: String) -> sqlx::Result<()> {
        let deadline = self.access.deadline();
        each_driver!(AnyTransaction, &mut self.inner, |tx| {
            within(deadline, sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut **tx)).await.map(drop)
        })
    }

    pub(crate) fn for_handler(&mut self) -> &mut AnyTransaction<'c> {
        &mut self.inner
    }

    /// Commits a handler's work, unless it has broken or ended the transaction, and begins the next in the same
    /// round trip. That may go on with one statement, which sets its timeouts, and whose row is returned if it succeeds.
    pub(super) async fn commit_and_chain(&mut self, then: Option<String>) -> sqlx::Result<Option<Row>> {
        let script = if self.store.is_postgres() {
            // COMMIT reports no error for a transaction that has failed or ended. CLOSE does.
            format!("CLOSE {GUARD}; COMMIT; {}", self.access.begin_postgres(self.store, then.is_none()))
        } else {
            // Deferred, so the lock is not taken for nothing: what comes next, if anything, is a write.
            "RELEASE omnibox_handler; COMMIT; BEGIN; SAVEPOINT omnibox_handler".into()
        };
        let Some(then) = then else { return self.script(script).await.map(|()| None) };
        let (script, deadline) = (AssertSqlSafe(format!("{script}; {then}")), self.access.deadline());
        let (mut finished, mut found) = (0, None);
        let run = async {
            each_driver!(AnyTransaction, &mut self.inner, |tx| {
                let mut results = sqlx::raw_sql(script).fetch_many(&mut **tx);
                while let Some(result) = results.try_next().await? {
                    result.either(|_| finished += 1, |row| found = Some(Row(same!(AnyRow)(row))));
                }
                Ok(())
            })
        };
        match within(deadline, run).await {
            Ok(()) => Ok(found),
            // The second statement is the COMMIT.
            Err(_) if finished >= 2 => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn commit(self) -> sqlx::Result<()> {
        each_driver!(AnyTransaction, self.inner, |tx| within(self.access.deadline(), tx.commit()).await)?;
        *self.in_doubt = false;
        Ok(())
    }

    pub(crate) async fn rollback(self) -> sqlx::Result<()> {
        each_driver!(AnyTransaction, self.inner, |tx| within(self.access.deadline(), tx.rollback()).await)?;
        *self.in_doubt = false;
        Ok(())
    }
}

/// Runs `$body` in a transaction of its own, and commits it. An error closes the connection.
macro_rules! transact {
    ($store:expr, $access:ident, |$tx:ident| $body:expr) => {
        async {
            let mut connection = $store.connect($crate::store::Access::$access).await?;
            let mut $tx = connection.begin().await?;
            let value = $body;
            $tx.commit().await?;
            Ok::<_, $crate::Error>(value)
        }
        .await
    };
}
pub(crate) use transact;
