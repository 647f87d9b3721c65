//! A worker's hold on the database while it calls a handler: marking or taking messages, and committing.

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use sqlx::error::DatabaseError;
use uuid::Uuid;

use super::{
    AnyTransaction, Basis, Claim, Connection, Head, QueueId, Seen, Store, StreamId, Tx, Witnesses,
    query::within, transact,
};
use crate::{Result, message::Message};

/// The cursor that a handler's transaction begins with on PostgreSQL. It fails a COMMIT unless it is closed first, and
/// ends with its transaction.
pub(super) const GUARD: &str = "omnibox_guard";
/// How long a connection gets to answer after its handler was cut short: it may still be busy.
const LAST_WORD: Duration = Duration::from_millis(250);

/// How a handler has ended a transaction that was not its own to end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ended {
    /// Nothing that it wrote has been kept.
    Harmlessly,
    /// Whatever it wrote afterwards has committed, with no mark.
    Openly,
}

/// A message that has just run, and the one whose mark is to share its last round trip.
pub(crate) struct Ahead<'a> {
    pub last: (StreamId, &'a Message),
    pub next: (StreamId, &'a Message),
    pub seed: Uuid,
}

/// Lends one connection's transactions to handlers, one after another. For handlers that take none it has no connection,
/// and only looks their messages up.
pub(crate) struct Session<'c> {
    store: &'c Store,
    queue: QueueId,
    tx: Option<Tx<'c>>,
    guard: Arc<CommitGuard>,
}

/// On SQLite, refuses every commit while a transaction is lent. On PostgreSQL, the [`GUARD`] refuses the first.
#[derive(Default)]
struct CommitGuard {
    lent: AtomicBool,
    refused: AtomicBool,
}

impl<'c> Session<'c> {
    pub(crate) async fn begin(
        store: &'c Store,
        queue: QueueId,
        connection: Option<&'c mut Connection<'_>>,
    ) -> sqlx::Result<Self> {
        let mut session = Self { store, queue, tx: None, guard: Arc::default() };
        let Some(connection) = connection else { return Ok(session) };
        match session.tx.insert(connection.begin().await?).for_handler() {
            #[cfg(feature = "postgres")]
            AnyTransaction::Postgres(_) => {}
            #[cfg(feature = "sqlite")]
            AnyTransaction::Sqlite(tx) => {
                // The hook stays on the connection, and allows everything once the session is gone.
                let guard = Arc::downgrade(&session.guard);
                tx.lock_handle().await?.set_commit_hook(move || {
                    let lent = guard.upgrade().filter(|guard| guard.lent.load(SeqCst));
                    lent.inspect(|guard| guard.refused.store(true, SeqCst)).is_none()
                });
            }
        }
        Ok(session)
    }

    pub(crate) fn has_transaction(&self) -> bool {
        self.tx.is_some()
    }

    /// Marks those of these live messages that are to run. The handler's SQL makes the ids of events from `seed`.
    pub(crate) async fn mark(
        &mut self,
        basis: Basis,
        messages: &[(StreamId, &Message)],
        seed: Option<Uuid>,
    ) -> Result<Vec<Seen>> {
        let (stream, first) = messages[0];
        Ok(match (&mut self.tx, seed) {
            (None, _) => {
                vec![transact!(self.store, WorkerRead, |tx| tx.look_up(basis, stream, first).await?)?]
            }
            (Some(tx), Some(seed)) => vec![tx.mark(basis, stream, first, seed).await?],
            (Some(tx), None) => tx.mark_unless_held(self.queue, basis, messages).await?,
        })
    }

    /// Likewise deletes a key's first stored messages, which locks them. Returns whether all are ours to run.
    pub(crate) async fn take(&mut self, claim: Claim, heads: &[&Head], seed: Option<Uuid>) -> Result<bool> {
        match &mut self.tx {
            Some(tx) => Ok(tx.take(self.queue, claim, heads, seed).await?),
            None => transact!(self.store, WorkerRead, |tx| tx.are_ours(self.queue, claim, heads).await?),
        }
    }

    pub(crate) fn lend(&mut self) -> Option<&mut AnyTransaction<'c>> {
        self.guard.lent.store(true, SeqCst);
        self.tx.as_mut().map(Tx::for_handler)
    }

    /// Whether the handler has ended the transaction that it was lent.
    pub(crate) async fn inquire(&mut self, cut_short: bool) -> Option<Ended> {
        if !self.store.is_postgres() {
            return self.guard.refused.load(SeqCst).then_some(Ended::Harmlessly);
        }
        let ask = self.tx.as_mut()?.query("SELECT 1 FROM pg_cursors WHERE name = $1").bind(GUARD).count();
        (within(cut_short.then_some(LAST_WORD), ask).await.ok()? == 0).then_some(Ended::Openly)
    }

    /// As [`Tx::revive`].
    pub(crate) async fn revive(&mut self, claim: Claim) -> sqlx::Result<()> {
        let Some(tx) = &mut self.tx else { return Ok(()) };
        tx.revive(self.queue, claim).await
    }

    /// Commits the handler's work, as [`Tx::commit_and_chain`] does, and marks the message that is to run next.
    /// If one is given and nothing is learnt of it, the new transaction is only good to roll back.
    pub(crate) async fn commit(&mut self, ahead: Option<Ahead<'_>>) -> sqlx::Result<Option<Seen>> {
        let Some(tx) = &mut self.tx else { return Ok(None) };
        self.guard.lent.store(false, SeqCst);
        let mark = ahead.map(|ahead| self.store.mark_ahead(self.queue, &ahead, tx.access));
        let row = tx.commit_and_chain(mark).await?;
        Ok(row.and_then(|row| row.at(0).ok()).map(Seen::of_mark))
    }

    /// With no transaction: marks the last message in the round trip that looks the next up. `None` if it has not.
    pub(crate) async fn mark_afterwards(
        &self,
        ahead: Option<Ahead<'_>>,
        witnesses: &Witnesses,
    ) -> Option<Seen> {
        self.store.mark_and_look_up(self.queue, &ahead?, witnesses.last_mark()?).await.ok()
    }

    /// If this fails the connection is closed, which rolls back too.
    pub(crate) async fn roll_back(self) -> sqlx::Result<()> {
        let Some(tx) = self.tx else { return Ok(()) };
        tx.rollback().await
    }
}

/// Whether a commit failed because the handler had ended the transaction.
pub(crate) fn ended_by(error: &sqlx::Error) -> Option<Ended> {
    let error = error.as_database_error()?;
    // There is no such cursor.
    if error.code().is_some_and(|code| code == "34000") {
        return Some(Ended::Openly);
    }
    error.message().starts_with("no such savepoint").then_some(Ended::Harmlessly)
}

/// Whether PostgreSQL has ended a transaction to break a deadlock. sqlx gives the server's error as a cause of
/// its own, so a transparent wrapper does not hide it.
pub(crate) fn is_deadlock(cause: &(dyn Error + 'static)) -> bool {
    let error = cause.downcast_ref::<Box<dyn DatabaseError>>();
    error.and_then(|error| error.code()).is_some_and(|code| code == "40P01")
}
