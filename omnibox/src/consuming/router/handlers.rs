//! The handlers of one consumer group, before they are checked.

use std::{fmt, marker::PhantomData, panic::Location, sync::Arc};

use futures_util::future::BoxFuture;
use sqlx::Transaction;

use super::{On, Route, Router, mistakes, route::place, selector::Selector};
use crate::{Database, Event, HandlerContext, HandlerResult, handler::Call};

/// The handlers of one consumer group, which share the state `S` and take transactions of `DB`.
///
/// [`handlers!`](crate::handlers) gives those that are declared by attribute. Mistakes made here, such as two
/// handlers for one route, are reported together at start-up, each with its file and line.
#[must_use]
pub struct Handlers<S, DB> {
    pub(super) routes: Vec<Route<S>>,
    ignores: Vec<Ignore>,
    at: &'static Location<'static>,
    database: PhantomData<fn() -> DB>,
}

/// Messages that the group skips on purpose.
#[derive(Clone)]
pub(super) struct Ignore {
    pub topic: String,
    /// Any version of one type, or any type.
    pub selector: Selector,
    pub at: &'static Location<'static>,
}

impl<S: Clone + Send + Sync + 'static, DB: Database> Handlers<S, DB> {
    /// A set with no handlers yet.
    #[track_caller]
    pub fn new() -> Self {
        Self { routes: Vec::new(), ignores: Vec::new(), at: Location::caller(), database: PhantomData }
    }

    /// Adds a closure that takes no transaction, and so holds no connection.
    ///
    /// ```
    /// # use omnibox::{Handlers, On};
    /// # let topic = String::from("audit");
    /// let handlers = Handlers::<(), sqlx::Postgres>::new().handle(
    ///     On::<serde_json::Value>::any_type(topic),
    ///     |event, _context| async move {
    ///         println!("{} {}", event.event_type(), event.id());
    ///         Ok(())
    ///     },
    /// );
    /// ```
    #[track_caller]
    pub fn handle<T: 'static, F>(
        mut self,
        on: On<T>,
        handler: impl Fn(Event<T>, HandlerContext<S>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let decode = on.decoder.decode;
        self.routes.push(Route {
            about: on.about(false),
            start: Arc::new(move |call, state| {
                Ok(Box::pin(handler(call.event(decode)?, context(&call, state))))
            }),
        });
        self
    }

    /// Adds a closure whose writes commit with the mark that it ran. Its future borrows the transaction, so
    /// it comes in a box.
    ///
    /// ```
    /// # use omnibox::{Handlers, On};
    /// let handlers = Handlers::<(), sqlx::Postgres>::new().handle_in_transaction(
    ///     On::tombstones("customers"),
    ///     |event, tx, _context| {
    ///         Box::pin(async move {
    ///             let delete = sqlx::query("DELETE FROM customers WHERE id = $1");
    ///             delete.bind(event.key()).execute(&mut **tx).await?;
    ///             Ok(())
    ///         })
    ///     },
    /// );
    /// ```
    #[track_caller]
    pub fn handle_in_transaction<T: 'static, F>(mut self, on: On<T>, handler: F) -> Self
    where
        F: for<'a> Fn(
            Event<T>,
            &'a mut Transaction<'_, DB>,
            HandlerContext<S>,
        ) -> BoxFuture<'a, HandlerResult>,
        F: Send + Sync + 'static,
    {
        let decode = on.decoder.decode;
        self.routes.push(Route {
            about: on.about(true),
            start: Arc::new(move |mut call, state| {
                Ok(handler(call.event(decode)?, call.take_transaction()?, context(&call, state)))
            }),
        });
        self
    }

    /// Like [`handle_in_transaction`](Self::handle_in_transaction), for many events at once, in the order of
    /// each key. A batch that fails is split until the guilty event stands alone.
    #[track_caller]
    pub fn handle_batch<T: 'static, F>(mut self, mut on: On<T>, handler: F) -> Self
    where
        F: for<'a> Fn(
            Vec<Event<T>>,
            &'a mut Transaction<'_, DB>,
            HandlerContext<S>,
        ) -> BoxFuture<'a, HandlerResult>,
        F: Send + Sync + 'static,
    {
        let decode = on.decoder.decode;
        on.options.batch = true;
        self.routes.push(Route {
            about: on.about(true),
            start: Arc::new(move |mut call, state| {
                Ok(handler(call.events(decode)?, call.take_transaction()?, context(&call, state)))
            }),
        });
        self
    }

    /// Skips every version of `event_type` on `topic`, which would otherwise be stored as unhandled or go to
    /// the topic's catch-all.
    #[track_caller]
    pub fn ignore(self, topic: impl Into<String>, event_type: impl Into<String>) -> Self {
        self.ignoring(topic.into(), Selector::AnyVersion(event_type.into().into()))
    }

    /// Skips every event type on `topic` that has no handler, and its tombstones if they have none.
    ///
    /// What another binary of the group handles is not skipped, nor is an unknown version of a type that has
    /// handlers: those wait for a binary that knows them.
    #[track_caller]
    pub fn ignore_rest(self, topic: impl Into<String>) -> Self {
        self.ignoring(topic.into(), Selector::AnyType)
    }

    /// Adds all of `other`, which may come from another crate. If its state is of another type, call
    /// [`with_state`](Self::with_state) on it first.
    pub fn merge(mut self, other: Self) -> Self {
        self.routes.extend(other.routes);
        self.ignores.extend(other.ignores);
        self
    }

    /// Gives these handlers their state now, so that they can be merged into a set with any other.
    pub fn with_state<Outer>(self, state: S) -> Handlers<Outer, DB> {
        let state = Arc::new(state);
        let routes = self.routes.into_iter().map(|route| route.with_state(state.clone())).collect();
        Handlers { routes, ignores: self.ignores, at: self.at, database: PhantomData }
    }

    /// The table for `group`, or every mistake in it.
    pub(crate) fn into_router(self, group: &str, state: S) -> Result<Router, Vec<String>> {
        self.with_state(state).router(group)
    }

    #[track_caller]
    fn ignoring(mut self, topic: String, selector: Selector) -> Self {
        self.ignores.push(Ignore { topic, selector, at: Location::caller() });
        self
    }
}

impl<S, DB> Handlers<S, DB> {
    /// Like [`Self::into_router`], for looking routes up without a state to run them with.
    pub(crate) fn router(&self, group: &str) -> Result<Router<S>, Vec<String>> {
        let routes: Vec<_> = self.routes().cloned().collect();
        let mistakes = mistakes::find(&routes, &self.ignores, self.at);
        if mistakes.is_empty() {
            Ok(Router::new(routes, self.ignores.clone()))
        } else {
            Err(mistakes.iter().map(|mistake| format!("group {group:?} {mistake}")).collect())
        }
    }

    /// In the same order in every build.
    pub(crate) fn routes(&self) -> impl Iterator<Item = &Route<S>> {
        let mut routes = Vec::from_iter(&self.routes);
        routes.sort_by(|a, b| a.order().cmp(&b.order()));
        routes.into_iter()
    }
}

fn context<S: Clone>(call: &Call<'_, '_>, state: &S) -> HandlerContext<S> {
    HandlerContext { state: state.clone(), outbox: call.outbox.clone() }
}

impl<S: Clone + Send + Sync + 'static, DB: Database> Default for Handlers<S, DB> {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

impl<S, DB> Clone for Handlers<S, DB> {
    fn clone(&self) -> Self {
        Self { routes: self.routes.clone(), ignores: self.ignores.clone(), ..*self }
    }
}

/// Lists the routes.
impl<S, DB> fmt::Debug for Handlers<S, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = f.debug_list();
        for route in self.routes() {
            list.entry(&format_args!("{} on topic {:?}: {route}", route.selector(), route.topic()));
        }
        for Ignore { topic, selector, at } in &self.ignores {
            list.entry(&format_args!("{selector} on topic {topic:?}: ignored at {}", place(at)));
        }
        list.finish()
    }
}
