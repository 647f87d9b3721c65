//! What an operator does to the tables.

use std::{fmt, time::Duration};

use sqlx::Pool;

use crate::{
    Database, DecodeError, Error, Group, Handlers, Imported, LostRange, OmniBoxInbox, Result, StoredMessage,
    Transport,
    router::Resolution,
    store::{QueueId, Role, Schema, Store, transact},
};

/// How much older than its source's oldest record a mark must be to go. A relay may send an event again.
const MARK_MARGIN_MS: i64 = 7 * 24 * 60 * 60 * 1000;
const PAGE: usize = 100;

/// Something that stores messages, by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue<'a> {
    /// A relay, which stores what it could not send.
    Relay(&'a str),
    /// A consumer group, which stores what it could not handle.
    Group(&'a str),
}

/// Migrates the tables, and finds and clears stored messages. It is safe beside running services.
///
/// A relay or group that has never run on this database is an [`Error::Unknown`].
#[derive(Clone)]
pub struct Admin {
    pub(crate) store: Store,
}

impl Admin {
    /// For the default schema, `omnibox`.
    pub fn new<DB: Database>(pool: Pool<DB>) -> Self {
        Self { store: Store::new(pool, Schema::default()) }
    }

    /// For another schema.
    ///
    /// # Errors
    /// [`Error::Setup`] unless the name is a plain lower-case identifier.
    pub fn in_schema<DB: Database>(pool: Pool<DB>, schema: &str) -> Result<Self> {
        Ok(Self { store: Store::new(pool, Schema::new(schema)?) })
    }

    /// Creates or upgrades the tables, and returns how many migrations that took.
    ///
    /// It is safe from many replicas at once, and does not touch sqlx's own `_sqlx_migrations`.
    pub async fn migrate(&self) -> Result<usize> {
        self.store.migrate().await
    }

    /// Up to `limit` stored messages, oldest first, with ids above `after`. Start with 0.
    pub async fn messages(&self, queue: Queue<'_>, after: i64, limit: usize) -> Result<Vec<StoredMessage>> {
        let queue = self.find(queue).await?;
        transact!(self.store, Read, |tx| tx.messages(queue, after, limit).await?)
    }

    /// Has a stored message run again, with a full budget of attempts. A dead one keeps its place in its key;
    /// an unhandled one joins the tail. Returns whether there was such a message.
    pub async fn retry(&self, id: i64) -> Result<bool> {
        transact!(self.store, Write, |tx| tx.retry(id).await?)
    }

    /// Deletes a stored message for good, which lets its key move on. Returns whether there was such a message.
    pub async fn discard(&self, id: i64) -> Result<bool> {
        transact!(self.store, Write, |tx| tx.discard(id).await?)
    }

    /// What the broker dropped before the group had read it.
    pub async fn lost_ranges(&self, group: &str) -> Result<Vec<LostRange>> {
        let queue = self.find(Queue::Group(group)).await?;
        transact!(self.store, Read, |tx| tx.losses(queue).await?)
    }

    /// Before a deploy: decodes each of the group's stored messages as these handlers would, and returns those
    /// that they could not run. It changes nothing, and calls no handler. If the group has
    /// [hooks](Group::read_with), give it whole and not by name.
    pub async fn check<S, DB>(
        &self,
        group: impl Into<Group>,
        handlers: &Handlers<S, DB>,
    ) -> Result<Vec<(StoredMessage, Obstacle)>> {
        let policy = group.into().0;
        let group = &*policy.name;
        let router = handlers.router(group).map_err(Error::Setup)?;
        let (mut found, mut after) = (Vec::new(), 0);
        loop {
            let page = self.messages(Queue::Group(group), after, PAGE).await?;
            let Some(last) = page.last() else { return Ok(found) };
            after = last.id;
            found.extend(page.into_iter().filter_map(|mut stored| {
                policy.intake.hooks.apply(&mut stored.message);
                if let Some(why) = stored.message.fault().map(str::to_owned) {
                    return Some((stored, Obstacle::Unreadable(why)));
                }
                let message = &stored.message;
                let obstacle = match router.resolve_from(
                    &message.record.topic,
                    message.kind(),
                    message.header("source"),
                ) {
                    Resolution::Handler(route) => {
                        Obstacle::Undecodable(router.route(route).check(message).err()?)
                    }
                    Resolution::UnknownVersion => Obstacle::UnknownVersion,
                    Resolution::UnknownType if message.record.value.is_some() => Obstacle::UnknownType,
                    Resolution::UnknownType | Resolution::Ignored | Resolution::IgnoredRest => return None,
                };
                Some((stored, obstacle))
            }));
        }
    }

    /// Declares that the group has these handlers and no others, once no binary with others will run again.
    /// Messages that waited for a handler that is gone are then skipped, or stored as unhandled.
    pub async fn forget_other_routes<S, DB>(&self, group: &str, handlers: &Handlers<S, DB>) -> Result<()> {
        let routes = handlers.router(group).map_err(Error::Setup)?.registrations();
        let queue = self.find(Queue::Group(group)).await?;
        transact!(self.store, Write, |tx| {
            tx.clear_routes(queue).await?;
            tx.add_routes(queue, &routes).await?;
        })
    }

    /// Deletes the events older than `age` that every relay has passed, and returns how many. With no relay
    /// registered, it deletes none.
    pub async fn prune_log(&self, age: Duration) -> Result<usize> {
        self.store.prune_log(age).await
    }

    /// Deletes the group's marks that are 7 days older than the oldest record of their topic. Where the broker
    /// cannot tell, they stay.
    pub async fn prune_marks(&self, group: &str, transport: impl Into<Transport>) -> Result<()> {
        let (transport, queue) = (transport.into(), self.find(Queue::Group(group)).await?);
        let (mut imported, mut oldest_of_all) = (None, Some(i64::MAX));
        for (topic, stream) in transact!(self.store, Read, |tx| tx.streams(queue).await?)? {
            let oldest = if transport.is_local() {
                transact!(self.store, Read, |tx| tx.oldest_event().await?)?
            } else {
                transport.0.oldest_record(&topic).await?
            };
            if let Some(oldest) = oldest {
                self.store.prune_marks(stream, oldest.saturating_sub(MARK_MARGIN_MS)).await?;
            }
            (imported, oldest_of_all) = (stream.imported(), oldest_of_all.min(oldest));
        }
        // An imported mark may be of any topic.
        if let Some((imported, oldest)) = imported.zip(oldest_of_all) {
            self.store.prune_marks(imported, oldest.saturating_sub(MARK_MARGIN_MS)).await?;
        }
        Ok(())
    }

    /// Marks what an omni-box consumer has completed as handled by `group`, on every topic. Call it once omni-box
    /// has stopped and before the group starts. It can be repeated, and changes nothing of omni-box's.
    ///
    /// # Errors
    /// [`Error::ImportRefused`] if rows are pending or failed, if there are none, or if their number changes meanwhile.
    pub async fn import_omni_box(&self, group: &str, inbox: &OmniBoxInbox) -> Result<Imported> {
        inbox.import(&self.store, group).await
    }

    /// Forgets the cursor of a relay that no longer runs, so that it stops keeping the log from being pruned.
    pub async fn retire_relay(&self, name: &str) -> Result<()> {
        let queue = self.find(Queue::Relay(name)).await?;
        transact!(self.store, Write, |tx| tx.retire(queue).await?)
    }

    async fn find(&self, queue: Queue<'_>) -> Result<QueueId> {
        let (role, name) = match queue {
            Queue::Relay(name) => (Role::Relay, name),
            Queue::Group(name) => (Role::Group, name),
        };
        let found = transact!(self.store, Read, |tx| tx.find_queue(role, name).await?)?;
        found.ok_or_else(|| Error::Unknown(format!("{} {name:?}", role.as_str())))
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("schema", &self.store.schema().name()).finish_non_exhaustive()
    }
}

/// Why a set of handlers could not run a stored message.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// It would be stored as unhandled, or wait for another binary.
    #[error("no handler takes its type")]
    UnknownType,
    /// It would wait for another binary.
    #[error("no handler takes its version")]
    UnknownVersion,
    /// It would be dead.
    #[error(transparent)]
    Undecodable(DecodeError),
    /// It would be dead: its envelope is broken, or a hook failed on it. The reason may quote the payload.
    #[error("its envelope is broken, or a hook failed on it")]
    Unreadable(String),
}
