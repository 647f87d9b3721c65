//! What `#[event_handler]` says of a function, checked while the user's crate compiles.
//!
//! A panic here is a compile error at the caller, whose span is the token at fault.

use std::{marker::PhantomData, panic::Location, sync::Arc};

use futures_util::FutureExt;

use super::{
    Route,
    argument::{Argument, Returned, Started, Supply, Takes},
    mount::HandlerSet,
    payload::{Check, Names},
    route::{About, Options},
    selector::{Selector, is_source},
    sentence::Sentence,
};
use crate::{
    HandlerPolicy,
    schema::{
        Lineage,
        derived::{assert_event_topic, assert_event_type, assert_event_version},
        names::same,
    },
};

type Start<S> = for<'a, 'c> fn(&mut Supply<'a, 'c, '_, S>) -> Started<'a>;

/// A handler of the set `H`, on a route of the kind `K`, while it is being described. Arguments come first.
pub struct Declaration<H, K> {
    facts: Facts,
    check: Option<Check>,
    /// Those of a payload that is decoded as any version.
    names: Option<Names>,
    marker: PhantomData<(H, K)>,
}

/// A handler of the set `H` that passed every check.
pub struct Declared<H: HandlerSet> {
    facts: Facts,
    check: Check,
    start: Start<H::State>,
}

struct Facts {
    name: &'static str,
    at: &'static Location<'static>,
    topic: &'static str,
    event_type: Option<&'static str>,
    lineage: Option<&'static Lineage>,
    tombstones: bool,
    takes_transaction: bool,
    batch: bool,
    source: Option<&'static str>,
    policy: HandlerPolicy,
}

impl<H: HandlerSet, K> Declaration<H, K> {
    /// Begins with the function's path.
    #[track_caller]
    pub const fn new(name: &'static str) -> Self {
        let at = Location::caller();
        let facts = Facts {
            name,
            at,
            topic: "",
            event_type: None,
            lineage: None,
            tombstones: false,
            takes_transaction: false,
            batch: false,
            source: None,
            policy: HandlerPolicy::new(),
        };
        Self { facts, check: None, names: None, marker: PhantomData }
    }

    /// Adds an argument of type `A`.
    #[track_caller]
    pub const fn argument<'a, 'c, A: Argument<'a, 'c, H, K>>(&mut self) {
        match A::ROLE.0 {
            Takes::Event { check, lineage, batch } => {
                self.facts.batch = batch;
                assert!(
                    self.check.is_none(),
                    "a handler takes one `Event<T>`: write a second handler for the other"
                );
                self.check = Some(check);
                self.facts.lineage = lineage;
            }
            Takes::Transaction => {
                assert!(!self.facts.takes_transaction, "a handler has one transaction: remove this argument");
                self.facts.takes_transaction = true;
            }
            Takes::Other => {}
        }
    }

    /// Takes what one of the arguments says of itself, if it says anything.
    pub const fn names(&mut self, names: Option<Names>) {
        if names.is_some() {
            self.names = names;
        }
    }

    /// Sets the topic.
    #[track_caller]
    pub const fn topic(&mut self, topic: &'static str) {
        assert_event_topic(topic);
        if let Some(Lineage { topic: Some(own), .. }) = self.facts.lineage {
            agree("topic", topic, own, ANOTHER_PAYLOAD);
        } else if let Some(Names { topic: Some(own), .. }) = self.names {
            agree("topic", topic, own, IN_A_BOX);
        }
        self.facts.topic = topic;
    }

    /// Sets the event type.
    #[track_caller]
    pub const fn event_type(&mut self, event_type: &'static str) {
        assert_event_type(event_type);
        if let Some(lineage) = self.facts.lineage {
            agree("event_type", event_type, lineage.event_type, ANOTHER_PAYLOAD);
        } else if let Some(names) = self.names {
            agree("event_type", event_type, names.event_type, IN_A_BOX);
        }
        self.facts.event_type = Some(event_type);
    }

    /// Checks the version against the payload's, which is the one that counts.
    #[track_caller]
    pub const fn version(&mut self, version: u32) {
        assert_event_version(version);
        if let Some(lineage) = self.facts.lineage
            && lineage.version != version
        {
            Sentence::new()
                .text("this handler's payload has `version = ")
                .number(lineage.version)
                .text("`: write the same here, or take the payload of version ")
                .number(version)
                .panic();
        }
    }

    /// Takes only the events of this source.
    #[track_caller]
    pub const fn source(&mut self, source: &'static str) {
        assert!(is_source(source), "a source has 1 to 255 bytes, and no control characters");
        self.facts.source = Some(source);
    }

    /// Sets how its messages are run.
    #[track_caller]
    pub const fn policy(&mut self, policy: HandlerPolicy) {
        let mut mistakes: &[_] = &policy.mistakes_in_handler(self.facts.batch);
        while let [first, rest @ ..] = mistakes {
            if let Some(mistake) = first {
                Sentence::new().text("this handler ").text(mistake).panic();
            }
            mistakes = rest;
        }
        self.facts.policy = policy;
    }

    /// Asks for the topic's tombstones.
    pub const fn tombstones(&mut self) {
        self.facts.tombstones = true;
    }

    /// Ends with the function that calls the handler.
    #[track_caller]
    pub const fn finish(mut self, start: Start<H::State>) -> Declared<H> {
        let check = self
            .check
            .expect("a handler takes the event that it handles: add the argument `event: Event<T>`");
        assert!(
            self.facts.takes_transaction || !self.facts.batch,
            "a batch is handled in one transaction: add the argument `tx: &mut Transaction<'_, _>`"
        );
        if let ([], Some(lineage)) = (self.facts.topic.as_bytes(), self.facts.lineage) {
            self.facts.topic = lineage.topic.expect(
                "neither this handler nor its payload names a topic: add `topic = \"orders\"` to `#[event_handler]`, or to the payload's `#[event]`",
            );
        }
        Declared { facts: self.facts, check, start }
    }
}

/// One function for each number of arguments. Written out in the user's crate, this body would be checked again
/// for every handler.
macro_rules! starters {
    ($($start:ident($($A:ident),*))*) => {$(
        /// Makes the arguments, calls the handler and boxes its future.
        pub fn $start<'a, 'c, $($A: Argument<'a, 'c, H, K>,)* R: Returned + 'a, F: Future<Output = R> + Send + 'a>(
            _supply: &mut Supply<'a, 'c, '_, H::State>,
            handler: fn($($A),*) -> F,
        ) -> Started<'a> {
            Ok(handler($($A::take(_supply)?),*).map(R::into_result).boxed())
        }
    )*};
}

impl<H: HandlerSet, K> Declaration<H, K> {
    starters!(start0() start1(A) start2(A, B) start3(A, B, C) start4(A, B, C, D));
}

const ANOTHER_PAYLOAD: &str = "take another payload";
const IN_A_BOX: &str = "take the payload as `Event<Box<T>>` if it is meant for other events too";

#[track_caller]
const fn agree(argument: &str, written: &str, own: &str, or_else: &str) {
    if !same(written, own) {
        Sentence::new()
            .text("this handler's payload has `")
            .text(argument)
            .text(" = \"")
            .text(own)
            .text("\"`: write the same here, or ")
            .text(or_else)
            .panic();
    }
}

/// FNV-1a, of the text and a NUL.
const fn hash(mut hash: u64, text: &str) -> u64 {
    const PRIME: u64 = 0x100_0000_01b3;
    let mut rest = text.as_bytes();
    while let [byte, tail @ ..] = rest {
        (hash, rest) = ((hash ^ *byte as u64).wrapping_mul(PRIME), tail);
    }
    hash.wrapping_mul(PRIME)
}

/// Each handler implements this for its set, so that a second on one route is a conflict that states the rule.
pub trait OneHandlerPerRouteInEachSet<const ROUTE: u64> {}

impl<H: HandlerSet> Declared<H> {
    /// A hash of its route. The macro has the same for a route that is spelt out.
    pub const fn route_number(&self) -> u64 {
        let Facts { topic, event_type, lineage, tombstones, source, .. } = self.facts;
        let (event_type, version) = match (lineage, event_type) {
            (Some(lineage), _) => (lineage.event_type, lineage.version),
            (None, Some(event_type)) => (event_type, 0),
            (None, None) => ("", tombstones as u32),
        };
        let seed = (version as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        hash(hash(hash(seed, topic), event_type), if let Some(source) = source { source } else { "" })
    }

    pub(super) fn route(&self) -> Route<H::State> {
        let Facts {
            name,
            at,
            topic,
            event_type,
            lineage,
            tombstones,
            takes_transaction,
            batch,
            source,
            policy,
        } = self.facts;
        let selector = match (event_type, lineage) {
            (_, Some(lineage)) => {
                Selector::Version(lineage.event_type.into(), lineage.version, Some(lineage))
            }
            (Some(event_type), None) => Selector::AnyVersion(event_type.into()),
            (None, None) if tombstones => Selector::Tombstones,
            (None, None) => Selector::AnyType,
        };
        let start = self.start;
        Route {
            about: About {
                topic: topic.into(),
                selector,
                name: name.into(),
                at,
                takes_transaction,
                check: self.check,
                options: Options { source: source.map(Into::into), policy, batch },
            },
            start: Arc::new(move |call, state| start(&mut Supply { call, state })),
        }
    }
}
