//! What becomes of a message that this binary has no handler for.

use std::{collections::HashSet, time::Instant};

use tokio::sync::Mutex;

use crate::{
    Result,
    message::{Kind, Message, Registration},
    outcome::storable,
    router::{Resolution, from_source},
    store::{QueueId, Store, StoredState, transact},
};

type Routes = HashSet<(String, Registration)>;

pub(super) struct Unknown {
    store: Store,
    group: QueueId,
    /// The routes of all the group's binaries, and when they were read.
    registered: Mutex<Option<(Instant, Routes)>>,
}

impl Unknown {
    pub(super) fn new(store: Store, group: QueueId) -> Self {
        Self { store, group, registered: Mutex::default() }
    }

    /// How to store a message that came at `came_at` and resolved to no handler. `None` is to skip it.
    pub(super) async fn place(
        &self,
        message: &Message,
        resolution: Resolution,
        came_at: Instant,
    ) -> Result<Option<(StoredState, String)>> {
        let topic = &message.record.topic;
        let registered = self.registered_as(message, came_at).await?;
        let awaited = resolution == Resolution::UnknownVersion || registered.is_some();
        let (state, reason) = match message.kind() {
            Kind::Tombstone if awaited => {
                (StoredState::needing(topic.to_string()), "waits for a binary that handles tombstones".into())
            }
            Kind::Event { event_type, version: Some(version) } if awaited && is_nameable(event_type) => (
                StoredState::needing(format!(
                    "{topic} {version} {}",
                    registered.as_deref().unwrap_or(event_type)
                )),
                format!("waits for a binary that handles version {version} of {event_type:?}"),
            ),
            Kind::Event { version: None, .. } if awaited => {
                (StoredState::Dead, "its schema_version header names no version".into())
            }
            Kind::Event { event_type, .. } if resolution != Resolution::IgnoredRest => {
                (StoredState::Unhandled, format!("no binary of the group handles {event_type:?}"))
            }
            Kind::Event { .. } | Kind::Tombstone => return Ok(None),
        };
        Ok(Some((state, storable(&reason))))
    }

    /// The name under which some binary of the group had a handler for this by the time it came.
    async fn registered_as(&self, message: &Message, came_at: Instant) -> Result<Option<String>> {
        let mut known = self.registered.lock().await;
        let (_, routes) = match known.take().filter(|(read_at, _)| *read_at > came_at) {
            Some(fresh) => known.insert(fresh),
            None => {
                let read_at = Instant::now();
                let routes = transact!(self.store, Read, |tx| tx.routes(self.group).await?)?;
                known.insert((read_at, routes.into_iter().collect()))
            }
        };
        let has = |route| routes.contains(&(message.record.topic.to_string(), route));
        let Kind::Event { event_type, .. } = message.kind() else {
            return Ok(has(Registration::Tombstones).then(String::new));
        };
        let has_from = |source: &&str| {
            [event_type, ""].iter().any(|name| has(Registration::Type(from_source(name, source))))
        };
        let by_source = message.source().filter(has_from).map(|source| from_source(event_type, source));
        let plain = has(Registration::Type(event_type.into())) || has(Registration::AnyType);
        Ok(by_source.or_else(|| plain.then(|| event_type.into())))
    }
}

fn is_nameable(event_type: &str) -> bool {
    crate::schema::names::check_event_type(event_type).is_ok()
}
