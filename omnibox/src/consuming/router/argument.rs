//! What a handler's function may take and return. Types decide, not spelling, so aliases and any order work.

use futures_util::future::BoxFuture;
use sqlx::Transaction;

use super::{
    mount::HandlerSet,
    payload::{Check, Delivers},
};
use crate::{Database, Event, HandlerError, HandlerResult, Outbox, State, handler::Call, schema::Lineage};

/// Where the arguments of one call come from.
pub struct Supply<'a, 'c, 's, S> {
    pub(super) call: Call<'a, 'c>,
    pub(super) state: &'s S,
}

/// A handler that has its arguments and has not been polled, unless one of them could not be made.
pub(super) type Started<'a> = HandlerResult<BoxFuture<'a, HandlerResult>>;

/// What an argument means for its route.
pub struct Role(pub(super) Takes);

pub(super) enum Takes {
    Event { check: Check, lineage: Option<&'static Lineage>, batch: bool },
    Transaction,
    Other,
}

/// An argument of a handler in the set `H`, on a route of the kind `K`.
#[diagnostic::on_unimplemented(
    message = "omnibox cannot supply `{Self}` to a handler",
    label = "not an argument that a handler can take",
    note = "a handler takes an `Event<T>` and, as it chooses, `&mut Transaction<'_, _>`, `State<S>` and `Outbox`",
    note = "`Event` and `State` are `omnibox::Event` and `omnibox::State`: another crate's, such as axum's `State`, will not do",
    note = "put anything else in the state: `omnibox::handlers!(state = App, ..)`"
)]
pub trait Argument<'a, 'c, H: HandlerSet, K>: Sized {
    /// What it means for the route.
    const ROLE: Role;

    /// Makes it, for one call.
    fn take(supply: &mut Supply<'a, 'c, '_, H::State>) -> HandlerResult<Self>;
}

impl<H: HandlerSet, K: Delivers<T>, T> Argument<'_, '_, H, K> for Event<T> {
    const ROLE: Role =
        Role(Takes::Event { check: K::DECODER.check, lineage: K::DECODER.lineage, batch: false });

    fn take(supply: &mut Supply<'_, '_, '_, H::State>) -> HandlerResult<Self> {
        supply.call.event(K::DECODER.decode)
    }
}

impl<H: HandlerSet, K: Delivers<T>, T> Argument<'_, '_, H, K> for Vec<Event<T>> {
    const ROLE: Role =
        Role(Takes::Event { check: K::DECODER.check, lineage: K::DECODER.lineage, batch: true });

    fn take(supply: &mut Supply<'_, '_, '_, H::State>) -> HandlerResult<Self> {
        supply.call.events(K::DECODER.decode)
    }
}

#[diagnostic::do_not_recommend]
impl<H: HandlerSet, K> Argument<'_, '_, H, K> for Outbox {
    const ROLE: Role = Role(Takes::Other);

    fn take(supply: &mut Supply<'_, '_, '_, H::State>) -> HandlerResult<Self> {
        Ok(supply.call.outbox.clone())
    }
}

#[diagnostic::on_unimplemented(
    message = "this handler asks for the state `{Self}`, but the state of its set is `{S}`",
    label = "expected `State<{S}>`",
    note = "change this argument, or the set's line: `omnibox::handlers!(state = {Self}, ..)`"
)]
pub trait IsState<S> {
    fn same(state: S) -> Self;
}

#[diagnostic::do_not_recommend]
impl<S> IsState<S> for S {
    fn same(state: S) -> S {
        state
    }
}

impl<H: HandlerSet, K, S: IsState<H::State>> Argument<'_, '_, H, K> for State<S> {
    const ROLE: Role = Role(Takes::Other);

    fn take(supply: &mut Supply<'_, '_, '_, H::State>) -> HandlerResult<Self> {
        Ok(State(S::same(supply.state.clone())))
    }
}

#[diagnostic::on_unimplemented(
    message = "this handler asks for a transaction of `{Self}`, but the database of its set is `{DB}`",
    label = "expected `&mut Transaction<'_, {DB}>`",
    note = "change this argument, or the set's line: `omnibox::handlers!(database = {Self}, ..)`"
)]
pub trait IsDatabase<DB>: Database {}

#[diagnostic::do_not_recommend]
impl<DB: Database> IsDatabase<DB> for DB {}

impl<'a, 'c, H: HandlerSet, K, DB: IsDatabase<H::Database>> Argument<'a, 'c, H, K>
    for &'a mut Transaction<'c, DB>
{
    const ROLE: Role = Role(Takes::Transaction);

    fn take(supply: &mut Supply<'a, 'c, '_, H::State>) -> HandlerResult<Self> {
        supply.call.take_transaction()
    }
}

/// The transaction's connection stands for the transaction.
macro_rules! connection {
    ($feature:literal, $driver:ty, $connection:ty) => {
        #[cfg(feature = $feature)]
        impl<'a, H: HandlerSet, K> Argument<'a, '_, H, K> for &'a mut $connection
        where
            $driver: IsDatabase<H::Database>,
        {
            const ROLE: Role = Role(Takes::Transaction);

            fn take(supply: &mut Supply<'a, '_, '_, H::State>) -> HandlerResult<Self> {
                Ok(&mut **supply.call.take_transaction::<$driver>()?)
            }
        }
    };
}

connection!("postgres", sqlx::Postgres, sqlx::PgConnection);
connection!("sqlite", sqlx::Sqlite, sqlx::SqliteConnection);

#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    label = "write `-> omnibox::HandlerResult`",
    note = "any `Result<(), E>` will do whose error `?` can turn into a `HandlerError`",
    note = "the error must be `Send + Sync`: write `Box<dyn Error + Send + Sync>` for `Box<dyn Error>`"
)]
pub trait Returned {
    fn into_result(self) -> HandlerResult;
}

#[diagnostic::do_not_recommend]
impl<E: Into<HandlerError>> Returned for Result<(), E> {
    fn into_result(self) -> HandlerResult {
        self.map_err(Into::into)
    }
}
