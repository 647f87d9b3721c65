//! The wiring mistakes that the compiler cannot see.

use std::panic::Location;

use super::{Options, Route, Selector, handlers::Ignore, route::place, selector::is_source};

/// Each as the rest of a sentence about the group. `routes` are sorted, and the set was made `at`.
pub(super) fn find<S>(routes: &[Route<S>], ignores: &[Ignore], at: &Location<'_>) -> Vec<String> {
    let mut mistakes = Vec::new();
    if routes.is_empty() {
        mistakes.push(format!(
            "has no handlers: its set, made at {}, is empty. A handler joins the set of its own module, unless it names one with `set = ..`",
            place(at)
        ));
    }
    for route in routes {
        let (topic, selector) = (route.topic(), route.selector());
        if let Err(rule) = selector.check(topic) {
            mistakes.push(format!("cannot route {selector} on topic {topic:?} to {route}: {rule}"));
        }
        let Options { source, policy, batch } = route.options();
        let odd_source = source.as_deref().is_some_and(|source| !is_source(source));
        let faults = [
            odd_source.then_some("needs a source of 1 to 255 bytes, with no control characters"),
            (source.is_some() && matches!(selector, Selector::Tombstones))
                .then_some("cannot take tombstones by source"),
        ];
        let faults = faults.into_iter().chain(policy.mistakes_in_handler(*batch)).flatten();
        mistakes.extend(faults.map(|fault| format!("has {route}, which {fault}")));
    }
    let same_route = |a: &Route<S>, b: &Route<S>| {
        (a.topic(), a.source()) == (b.topic(), b.source()) && a.selector().rank() == b.selector().rank()
    };
    for rivals in routes.chunk_by(same_route) {
        if let [first, _, ..] = rivals {
            let names = Vec::from_iter(rivals.iter().map(Route::to_string)).join(" and ");
            let (count, topic, selector) = (rivals.len(), first.topic(), first.selector());
            mistakes.push(format!(
                "has {count} handlers for {selector} on topic {topic:?}: {names}. Keep one, or give each a group of its own"
            ));
        }
    }
    for Ignore { topic, selector, at } in ignores {
        let ignoring = format!("{selector} on topic {topic:?} at {}", place(at));
        if let Err(rule) = selector.check(topic) {
            mistakes.push(format!("cannot ignore {ignoring}: {rule}"));
        }
        let contradicts = |route: &&Route<S>| match selector.event_type() {
            Some(event_type) => route.selector().event_type() == Some(event_type),
            None => route.selector().rank() == selector.rank(),
        };
        for route in routes
            .iter()
            .filter(|route| route.topic() == topic && route.source().is_none())
            .filter(contradicts)
        {
            mistakes.push(format!("ignores {ignoring}, but {route} handles it. Remove one of the two"));
        }
    }
    mistakes
}
