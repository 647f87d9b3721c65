//! One handler, and the messages that it takes.

use std::{borrow::Cow, fmt, panic::Location, sync::Arc};

use futures_util::future::BoxFuture;

use super::{argument::Started, payload::Check, selector::Selector};
use crate::{DecodeError, HandlerPolicy, HandlerResult, handler::Call, message::Message};

/// Makes a handler's arguments and calls it.
pub(super) type Start<S> = Arc<dyn for<'a, 'c> Fn(Call<'a, 'c>, &S) -> Started<'a> + Send + Sync>;

/// A handler that still needs a state `S`; by default, one that is ready to run.
pub(crate) struct Route<S = ()> {
    pub(super) about: About,
    pub(super) start: Start<S>,
}

/// All of a route that does not depend on the state.
#[derive(Clone)]
pub(super) struct About {
    pub topic: Cow<'static, str>,
    pub selector: Selector,
    pub name: Cow<'static, str>,
    pub at: &'static Location<'static>,
    pub takes_transaction: bool,
    pub check: Check,
    pub options: Options,
}

/// What a handler may say beside its route.
#[derive(Clone, Default)]
pub(crate) struct Options {
    /// Takes only the events of this source.
    pub source: Option<Cow<'static, str>>,
    pub policy: HandlerPolicy,
    /// Takes a `Vec` of events.
    pub batch: bool,
}

impl<S> Route<S> {
    pub(crate) fn options(&self) -> &Options {
        &self.about.options
    }

    pub(crate) fn source(&self) -> Option<&str> {
        self.about.options.source.as_deref()
    }

    /// The function's path, or a closure's file and line.
    pub(crate) fn name(&self) -> &str {
        &self.about.name
    }

    pub(crate) fn topic(&self) -> &str {
        &self.about.topic
    }

    pub(crate) fn selector(&self) -> &Selector {
        &self.about.selector
    }

    pub(crate) fn takes_transaction(&self) -> bool {
        self.about.takes_transaction
    }

    /// Decodes as a call would, and runs nothing.
    pub(crate) fn check(&self, message: &Message) -> Result<(), DecodeError> {
        (self.about.check)(message)
    }

    /// Registration order differs from build to build, so routes are sorted by this.
    pub(super) fn order(&self) -> impl Ord + '_ {
        (self.topic(), self.source(), self.selector().rank(), self.about.at)
    }

    /// Fixes the state, so that the route fits in a set with any other.
    pub(super) fn with_state<Outer>(self, state: Arc<S>) -> Route<Outer>
    where
        S: Send + Sync + 'static,
    {
        Route { about: self.about, start: Arc::new(move |call, _| (self.start)(call, &state)) }
    }
}

impl Route {
    /// Decodes the message and runs the handler. Migrations too run in the future, where a panic is caught.
    pub(crate) fn call<'a, 'c>(&'a self, call: Call<'a, 'c>) -> BoxFuture<'a, HandlerResult> {
        let cause = call.message.clone();
        let run = async move { (self.start)(call, &())?.await };
        // A batch has no single cause, and one event's tenant must not pass to another's.
        if self.about.options.batch {
            Box::pin(run)
        } else {
            Box::pin(crate::draft::cause::caused_by(&cause, run))
        }
    }
}

impl<S> Clone for Route<S> {
    fn clone(&self) -> Self {
        Self { about: self.about.clone(), start: self.start.clone() }
    }
}

/// The handler, and where to find it.
impl<S> fmt::Display for Route<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = place(self.about.at);
        if self.name() == place {
            write!(f, "the closure at {place}")
        } else {
            write!(f, "`{}` at {place}", self.name())
        }
    }
}

pub(super) fn place(at: &Location<'_>) -> String {
    format!("{}:{}", at.file(), at.line())
}
