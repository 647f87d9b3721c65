//! Publishing inside the caller's transaction.

mod promote;
mod served;

use futures_util::future::BoxFuture;
pub(crate) use promote::promote;
pub(crate) use served::Served;
use sqlx::{Pool, Transaction};
use tracing::Span;
use uuid::Uuid;

use crate::{
    Database, Draft, IntoDraft, Published, Result,
    draft::{attempt, cause},
    observe::spans,
    store::{PUBLISHED, Schema, Store, Writer, transact},
};

/// Publishes events inside the caller's transaction: they leave if and only if it commits.
///
/// It holds no connection, and is cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Outbox {
    schema: Schema,
    /// Else it is the default, perhaps by mistake.
    is_chosen: bool,
}

impl Outbox {
    /// The outbox in the default schema, `omnibox`. It refuses to publish where no relay reads that, and a service of this
    /// process has another schema of the same database.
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
        Self { schema, is_chosen: true }
    }

    /// Publishes one event, given as `&event` or as a [`Draft`].
    ///
    /// # Errors
    /// [`Error::InvalidEvent`](crate::Error::InvalidEvent) comes before any SQL runs, and leaves the
    /// transaction usable.
    pub fn publish<'a, DB: Database>(
        &'a self,
        tx: &'a mut Transaction<'_, DB>,
        event: impl IntoDraft,
    ) -> BoxFuture<'a, Result<Published>> {
        let writer = Writer::new::<DB>(tx, &self.schema);
        let prepared = prepare(event, Some(&writer));
        Box::pin(async move {
            let (draft, _span) = prepared?;
            Ok(append(writer, &[draft], self.is_chosen).await?[0])
        })
    }

    /// Publishes events in order, and says what became of each.
    ///
    /// # Errors
    /// If one is invalid, none is published, and the transaction stays usable.
    pub fn publish_all<'a, DB: Database>(
        &'a self,
        tx: &'a mut Transaction<'_, DB>,
        events: impl IntoIterator<Item: IntoDraft>,
    ) -> BoxFuture<'a, Result<Vec<Published>>> {
        let writer = Writer::new::<DB>(tx, &self.schema);
        let prepared: Result<(Vec<_>, Vec<_>)> =
            events.into_iter().map(|event| prepare(event, Some(&writer))).collect();
        Box::pin(async move {
            let (drafts, _spans) = prepared?;
            append(writer, &drafts, self.is_chosen).await
        })
    }

    /// Publishes one event in a transaction of its own, for an event that reports no change to the database.
    ///
    /// # Errors
    /// If the connection breaks during the commit, the event may have been published. An
    /// [idempotency key](Draft::idempotency_key) makes it safe to try again.
    pub fn publish_standalone<DB: Database>(
        &self,
        pool: &Pool<DB>,
        event: impl IntoDraft,
    ) -> BoxFuture<'static, Result<Published>> {
        let is_chosen = self.is_chosen;
        let (store, prepared) = (Store::new(pool.clone(), self.schema.clone()), prepare(event, None));
        Box::pin(async move {
            let (draft, _span) = prepared?;
            transact!(store, Write, |tx| append(tx.writer(), &[draft], is_chosen).await?[0])
        })
    }

    /// Cancels a delayed event, and says whether that was in time: if so, and the transaction commits, the
    /// event never leaves. It is `false` for an id that is not waiting, whatever the reason.
    pub fn cancel<'a, DB: Database>(
        &'a self,
        tx: &'a mut Transaction<'_, DB>,
        event_id: Uuid,
    ) -> BoxFuture<'a, Result<bool>> {
        let (mut writer, quiet) = (Writer::new::<DB>(tx, &self.schema), attempt::is_quiet());
        Box::pin(async move { Ok(!quiet && writer.cancel(event_id).await?) })
    }
}

/// The span lasts until the event is written.
fn prepare(event: impl IntoDraft, writer: Option<&Writer<'_>>) -> Result<(Draft, Span)> {
    let mut draft = event.into_draft()?;
    writer.inspect(|writer| attempt::identify(&mut draft, writer.address()));
    let span = spans::create(&mut draft);
    let draft = cause::inherit(draft);
    draft.check()?;
    Ok((draft, span))
}

/// Writes all but the quiet ones, which only seem to be published.
async fn append(mut writer: Writer<'_>, drafts: &[Draft], is_chosen: bool) -> Result<Vec<Published>> {
    if !drafts.iter().any(|draft| draft.quiet) {
        return write(&mut writer, drafts, is_chosen).await;
    }
    let loud: Vec<_> = drafts.iter().filter(|draft| !draft.quiet).cloned().collect();
    let mut written = write(&mut writer, &loud, is_chosen).await?.into_iter();
    let dropped = |draft: &Draft| draft.quiet.then_some(Published { id: draft.id, repeated: false });
    Ok(drafts.iter().filter_map(|draft| dropped(draft).or_else(|| written.next())).collect())
}

async fn write(writer: &mut Writer<'_>, drafts: &[Draft], is_chosen: bool) -> Result<Vec<Published>> {
    let published = writer.append(drafts).await.map_err(|error| writer.schema().explain(error))?;
    if !is_chosen {
        served::ensure_relayed(writer).await?;
    }
    PUBLISHED.notify_waiters();
    if drafts.iter().any(Draft::is_delayed) {
        promote::DELAYED.notify_waiters();
    }
    Ok(published)
}
