//! What a handler is given, and how it is run.

mod call;
mod event;
mod policy;

pub(crate) use call::Call;
pub use event::{Event, Tombstone};
/// Makes an async function the handler of one route.
///
/// The function stays as it is, and joins the set that [`handlers!`](crate::handlers) declares in its module.
///
/// With no arguments, it takes the topic, the event type and the version that its payload has. Each can be written out,
/// and the topic and the event type may be constants.
///
/// | Beside `topic = "orders"` | The handler takes |
/// |---|---|
/// | `event_type = "order.placed", version = 2` | That version, and those that migrate to it. The payload is the [`EventSchema`](crate::EventSchema) that says the same. |
/// | `event_type = "order.placed", version = any` | The type's other versions, unmigrated, as any `DeserializeOwned`. |
/// | `event_type = any, version = any` | The topic's other types, in the same way. |
/// | `tombstones` | Records without a value, as [`Tombstone`]. |
///
/// With `set = Billing`, it joins a named set instead. With `source = "shop"`, it takes only that source's events.
/// `policy` is a constant [`HandlerPolicy`].
///
/// Its arguments, in any order, are an [`Event`] (or, for batches, a `Vec` of them) and, as it chooses, `&mut Transaction<'_, _>` (or `&mut` the
/// driver's connection), [`State`] and [`Outbox`]. It returns [`HandlerResult`](crate::HandlerResult),
/// or a `Result<(), E>` whose error converts to [`HandlerError`](crate::HandlerError).
///
/// ```
/// use omnibox::{Event, HandlerResult, event_handler};
/// # #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, omnibox::EventSchema)]
/// # #[event(topic = "orders", event_type = "order.placed", version = 1)]
/// # struct OrderPlaced { cents: i64 }
///
/// omnibox::handlers!(database = sqlx::Postgres);
///
/// #[event_handler(topic = "orders", event_type = "order.placed", version = 1)]
/// async fn bill(order: Event<OrderPlaced>, tx: &mut sqlx::PgTransaction<'_>) -> HandlerResult {
///     sqlx::query("INSERT INTO invoices (cents) VALUES ($1)").bind(order.cents).execute(&mut **tx).await?;
///     Ok(())
/// }
/// # fn main() {}
/// ```
pub use omnibox_macros::event_handler;
pub use policy::HandlerPolicy;

use crate::Outbox;

/// A handler's argument that holds a clone of its group's state.
#[derive(Clone, Copy, Debug, Default)]
pub struct State<S>(pub S);

/// What a closure is given beside its event. See [`Handlers::handle`](crate::Handlers::handle).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HandlerContext<S> {
    /// A clone of the group's state.
    pub state: S,
    /// Publishes through the closure's transaction.
    pub outbox: Outbox,
}
