//! The route table of one consumer group.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Route,
    handlers::Ignore,
    selector::{Selector, from_source},
};
use crate::message::{Kind, Message, Registration};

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

/// How nearly a binary's routes ask for a message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    None,
    /// A handler of any type, or of tombstones.
    CatchAll,
    OtherVersion,
    ByType,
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
    /// The routes that name a source, which go before the others.
    sources: BTreeMap<String, Topic>,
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
            let mut topic = topics.entry(route.topic().into()).or_default();
            if let Some(source) = route.source() {
                topic = topic.sources.entry(source.into()).or_default();
            }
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

    /// For a message that names no source.
    pub(crate) fn resolve(&self, topic: &str, kind: Kind<'_>) -> Resolution {
        self.resolve_from(topic, kind, None)
    }

    pub(crate) fn resolve_from(&self, topic: &str, kind: Kind<'_>, source: Option<&str>) -> Resolution {
        let Some(topic) = self.topics.get(topic) else { return Resolution::UnknownType };
        let own = source.and_then(|source| topic.sources.get(source)).map(|own| self.resolve_in(own, kind));
        own.filter(|own| *own != Resolution::UnknownType).unwrap_or_else(|| self.resolve_in(topic, kind))
    }

    fn resolve_in(&self, topic: &Topic, kind: Kind<'_>) -> Resolution {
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

    pub(crate) fn fit(&self, message: &Message) -> Fit {
        match self.resolve_from(&message.record.topic, message.kind(), message.source()) {
            Resolution::Handler(id) if self.route(id).selector().event_type().is_none() => Fit::CatchAll,
            Resolution::Handler(_) | Resolution::Ignored => Fit::ByType,
            Resolution::UnknownVersion => Fit::OtherVersion,
            Resolution::IgnoredRest | Resolution::UnknownType => Fit::None,
        }
    }

    /// `id` comes from [`resolve`](Self::resolve) on this router.
    pub(crate) fn routes(&self) -> &[Route<S>] {
        &self.routes
    }

    pub(crate) fn route(&self, id: RouteId) -> &Route<S> {
        &self.routes[id.0]
    }

    /// The longest that any handler may run, in a group whose own timeout is this.
    pub(crate) fn longest_timeout(&self, groups: Duration) -> Duration {
        self.routes
            .iter()
            .map(|route| route.options().policy.timeout.unwrap_or(groups))
            .max()
            .unwrap_or(groups)
    }

    /// The topics that have a handler, sorted.
    pub(crate) fn topics(&self) -> Vec<String> {
        BTreeSet::from_iter(self.routes.iter().map(Route::topic)).into_iter().map(Into::into).collect()
    }

    /// What has a handler, by topic, sorted.
    pub(crate) fn registrations(&self) -> Vec<(String, Registration)> {
        let registration = |route: &Route<S>| match (route.selector(), route.source()) {
            (selector, Some(source)) => {
                Registration::Type(from_source(selector.event_type().unwrap_or_default(), source))
            }
            (Selector::Version(name, ..) | Selector::AnyVersion(name), None) => {
                Registration::Type(name.to_string())
            }
            (Selector::AnyType, None) => Registration::AnyType,
            (Selector::Tombstones, None) => Registration::Tombstones,
        };
        let all = self.routes.iter().map(|route| (route.topic().into(), registration(route)));
        BTreeSet::from_iter(all).into_iter().collect()
    }

    pub(crate) fn log(&self, group: &str) {
        for route in &self.routes {
            let (topic, handler, transaction) = (route.topic(), route.name(), route.takes_transaction());
            tracing::info!(
                group,
                topic,
                source = route.source(),
                handler,
                transaction,
                "handling {}",
                route.selector()
            );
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
