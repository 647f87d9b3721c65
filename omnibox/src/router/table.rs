//! The route table of one consumer group.

use std::collections::{BTreeMap, BTreeSet};

use super::{Route, handlers::Ignore, selector::Selector};
use crate::message::{Kind, Registration};

/// A route's place in its router.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RouteId(pub usize);

/// What a binary makes of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resolution {
    Handler(RouteId),
    /// Its type is ignored by name.
    Ignored,
    /// It is among the rest of its topic, which is ignored unless another binary of the group handles it.
    IgnoredRest,
    /// Its type has handlers, but none for its version.
    UnknownVersion,
    UnknownType,
}

/// The checked routes of one group. Only those that need no more state, `S = ()`, can run.
pub(crate) struct Router<S = ()> {
    routes: Vec<Route<S>>,
    ignores: Vec<Ignore>,
    topics: BTreeMap<String, Topic>,
}

#[derive(Default)]
struct Topic {
    types: BTreeMap<String, EventType>,
    rest: Option<Resolution>,
    tombstones: Option<Resolution>,
}

#[derive(Default)]
struct EventType {
    /// By rising version, so the first that takes a version is the exact one or else the nearest.
    versioned: Vec<RouteId>,
    rest: Option<Resolution>,
}

impl<S> Router<S> {
    /// `routes` are sorted, and free of mistakes.
    pub(super) fn new(routes: Vec<Route<S>>, ignores: Vec<Ignore>) -> Self {
        let mut topics = BTreeMap::<String, Topic>::new();
        for (id, route) in routes.iter().enumerate() {
            let topic = topics.entry(route.topic().into()).or_default();
            let handler = Some(Resolution::Handler(RouteId(id)));
            match route.selector() {
                Selector::Version(event_type, ..) => topic.event_type(event_type).versioned.push(RouteId(id)),
                Selector::AnyVersion(event_type) => topic.event_type(event_type).rest = handler,
                Selector::AnyType => topic.rest = handler,
                Selector::Tombstones => topic.tombstones = handler,
            }
        }
        for ignore in &ignores {
            let topic = topics.entry(ignore.topic.clone()).or_default();
            if let Some(event_type) = ignore.selector.event_type() {
                topic.event_type(event_type).rest = Some(Resolution::Ignored);
            } else {
                topic.rest = Some(Resolution::IgnoredRest);
                topic.tombstones.get_or_insert(Resolution::IgnoredRest);
            }
        }
        Self { routes, ignores, topics }
    }

    pub(crate) fn resolve(&self, topic: &str, kind: Kind<'_>) -> Resolution {
        let Some(topic) = self.topics.get(topic) else { return Resolution::UnknownType };
        let Kind::Event { event_type, version } = kind else {
            return topic.tombstones.unwrap_or(Resolution::UnknownType);
        };
        let Some(known) = topic.types.get(event_type) else {
            return topic.rest.unwrap_or(Resolution::UnknownType);
        };
        let takes = |id: &&RouteId| version.is_some_and(|version| self.route(**id).selector().takes(version));
        // Never the topic's rest: in a rolling deploy, an old binary would lose the new version to it.
        let otherwise = known.rest.unwrap_or(Resolution::UnknownVersion);
        known.versioned.iter().find(takes).map_or(otherwise, |id| Resolution::Handler(*id))
    }

    /// `id` comes from [`resolve`](Self::resolve) on this router.
    pub(crate) fn route(&self, id: RouteId) -> &Route<S> {
        &self.routes[id.0]
    }

    /// The topics that have a handler, sorted.
    pub(crate) fn topics(&self) -> Vec<String> {
        BTreeSet::from_iter(self.routes.iter().map(Route::topic)).into_iter().map(Into::into).collect()
    }

    /// What has a handler, by topic, sorted.
    pub(crate) fn registrations(&self) -> Vec<(String, Registration)> {
        let registration = |route: &Route<S>| match route.selector() {
            Selector::Version(name, ..) | Selector::AnyVersion(name) => Registration::Type(name.to_string()),
            Selector::AnyType => Registration::AnyType,
            Selector::Tombstones => Registration::Tombstones,
        };
        let all = self.routes.iter().map(|route| (route.topic().into(), registration(route)));
        BTreeSet::from_iter(all).into_iter().collect()
    }

    pub(crate) fn log(&self, group: &str) {
        for route in &self.routes {
            let (topic, handler, transaction) = (route.topic(), route.name(), route.takes_transaction());
            tracing::info!(group, topic, handler, transaction, "handling {}", route.selector());
        }
        for Ignore { topic, selector, .. } in &self.ignores {
            tracing::info!(group, topic, "ignoring {selector}");
        }
    }
}

impl Topic {
    fn event_type(&mut self, name: &str) -> &mut EventType {
        self.types.entry(name.into()).or_default()
    }
}
