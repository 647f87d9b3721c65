//! What can befall a transaction while a handler has it.

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use sqlx::error::DatabaseError;

use super::{AnyTransaction, MarkAhead, Seen, Tx, query::within};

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

/// Lends one connection's transactions to handlers. On SQLite, it refuses every commit while one is lent;
/// on PostgreSQL, the [`GUARD`] refuses the first.
#[derive(Default)]
pub(crate) struct Custody(Arc<Watch>);

#[derive(Default)]
struct Watch {
    lent: AtomicBool,
    refused: AtomicBool,
}

impl Custody {
    pub(crate) async fn of(tx: &mut Tx<'_>) -> sqlx::Result<Self> {
        let custody = Self::default();
        match tx.for_handler() {
            #[cfg(feature = "postgres")]
            AnyTransaction::Postgres(_) => {}
            #[cfg(feature = "sqlite")]
            AnyTransaction::Sqlite(tx) => {
                // The hook stays on the connection, and allows everything once the custody is gone.
                let watch = Arc::downgrade(&custody.0);
                tx.lock_handle().await?.set_commit_hook(move || {
                    let lent = watch.upgrade().filter(|watch| watch.lent.load(SeqCst));
                    lent.inspect(|watch| watch.refused.store(true, SeqCst)).is_none()
                });
            }
        }
        Ok(custody)
    }

    pub(crate) fn lend<'t, 'c>(&self, tx: &'t mut Tx<'c>) -> &'t mut AnyTransaction<'c> {
        self.0.lent.store(true, SeqCst);
        tx.for_handler()
    }

    /// Commits the handler's work, as [`Tx::commit_and_chain`] does, and marks the message that is to run next.
    /// If one is given and nothing is learnt of it, the new transaction is only good to roll back.
    pub(crate) async fn commit(
        &self,
        tx: &mut Tx<'_>,
        next: Option<MarkAhead>,
    ) -> sqlx::Result<Option<Seen>> {
        self.0.lent.store(false, SeqCst);
        let row = tx.commit_and_chain(next.map(|next| next.0)).await?;
        Ok(row.and_then(|row| row.get(0).ok()).map(Seen::of_mark))
    }

    /// Whether the handler has ended the transaction that it was lent.
    pub(crate) async fn inquire(&self, tx: &mut Tx<'_>, cut_short: bool) -> Option<Ended> {
        if !tx.store.is_postgres() {
            return self.0.refused.load(SeqCst).then_some(Ended::Harmlessly);
        }
        let ask = tx.query("SELECT 1 FROM pg_cursors WHERE name = $1").bind(GUARD).count();
        (within(cut_short.then_some(LAST_WORD), ask).await.ok()? == 0).then_some(Ended::Openly)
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
