//! omnibox's handlers, each in a set of its own.

use omnibox::{Event, HandlerResult, Handlers, State, event_handler};
use sqlx::{PgPool, PgTransaction, Postgres};

use crate::{effects, workload::Order};

pub(crate) type Set = Handlers<PgPool, Postgres>;

omnibox::handlers!(name = pub(crate) InTransaction, state = PgPool, database = Postgres);
omnibox::handlers!(name = pub(crate) OnPool, state = PgPool, database = Postgres);
omnibox::handlers!(name = pub(crate) InBatches, state = PgPool, database = Postgres);

#[event_handler(set = InTransaction, topic = "orders", event_type = "order.placed", version = 1)]
async fn in_transaction(order: Event<Order>, tx: &mut PgTransaction<'_>) -> HandlerResult {
    Ok(effects::insert(&mut **tx, &order).await?)
}

#[event_handler(set = OnPool, topic = "orders", event_type = "order.placed", version = 1)]
async fn on_pool(order: Event<Order>, State(pool): State<PgPool>) -> HandlerResult {
    Ok(effects::insert(&pool, &order).await?)
}

#[event_handler(set = InBatches, topic = "orders", event_type = "order.placed", version = 1)]
async fn in_batches(orders: Vec<Event<Order>>, tx: &mut PgTransaction<'_>) -> HandlerResult {
    let (numbers, keys) = effects::columns(orders.iter().map(Event::payload));
    let insert = sqlx::query(effects::INSERT_ALL);
    Ok(insert.bind(numbers).bind(keys).execute(&mut **tx).await.map(drop)?)
}
