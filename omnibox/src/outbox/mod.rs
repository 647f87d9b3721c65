//! Publishing inside the caller's transaction.

mod draft;

use futures_util::future::BoxFuture;
use sqlx::Transaction;
use tokio::sync::Notify;
use uuid::Uuid;

pub use draft::{Draft, IntoDraft};

use crate::{
    Database, Result,
    store::{self, Schema},
};

/// Rung by every publish, for the relays in this process. NOTIFY would slow every commit in the cluster.
pub(crate) static PUBLISHED: Notify = Notify::const_new();

/// Payload bytes in one statement, far below what PostgreSQL takes in one message.
const STATEMENT_BYTES: usize = 16 << 20;

/// Publishes events inside the caller's transaction: they leave if and only if it commits.
///
/// It holds no connection, and is cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Outbox {
    schema: Schema,
}

impl Outbox {
    /// The outbox in the default schema, `omnibox`.
    pub fn new() -> Self {
        Self::default()
    }

    /// The outbox in another schema.
    ///
    /// # Errors
    /// [`Error::Setup`](crate::Error::Setup) unless the name is a plain lower-case identifier.
    pub fn in_schema(schema: &str) -> Result<Self> {
        Schema::new(schema).map(Self::of)
    }

    pub(crate) fn of(schema: Schema) -> Self {
        Self { schema }
    }

    /// Publishes one event, given as `&event` or as a [`Draft`], and returns its id.
    ///
    /// # Errors
    /// [`Error::InvalidEvent`](crate::Error::InvalidEvent) comes before any SQL runs, and leaves the
    /// transaction usable.
    pub fn publish<'a, DB: Database>(
        &'a self,
        tx: &'a mut Transaction<'_, DB>,
        event: impl IntoDraft,
    ) -> BoxFuture<'a, Result<Uuid>> {
        let (connection, draft) = (&mut **tx, event.into_draft());
        Box::pin(async move {
            let draft = draft?;
            self.append::<DB>(connection, std::slice::from_ref(&draft)).await?;
            Ok(draft.event_id())
        })
    }

    /// Publishes events in order, and returns their ids.
    ///
    /// # Errors
    /// If one is invalid, none is published, and the transaction stays usable.
    pub fn publish_all<'a, DB: Database>(
        &'a self,
        tx: &'a mut Transaction<'_, DB>,
        events: impl IntoIterator<Item: IntoDraft>,
    ) -> BoxFuture<'a, Result<Vec<Uuid>>> {
        let connection = &mut **tx;
        let drafts: Result<Vec<Draft>> = events.into_iter().map(IntoDraft::into_draft).collect();
        Box::pin(async move {
            let drafts = drafts?;
            self.append::<DB>(connection, &drafts).await?;
            Ok(drafts.iter().map(Draft::event_id).collect())
        })
    }

    async fn append<DB: Database>(&self, connection: &mut DB::Connection, drafts: &[Draft]) -> Result<()> {
        let events = drafts.iter().map(Draft::validated).collect::<Result<Vec<_>>>()?;
        let largest = drafts.iter().map(Draft::size).max().unwrap_or(1);
        for chunk in events.chunks(STATEMENT_BYTES / largest) {
            store::append::<DB>(connection, &self.schema, chunk).await?;
        }
        PUBLISHED.notify_waiters();
        Ok(())
    }
}
