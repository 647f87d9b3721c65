//! The read side: each customer's totals, which follow the orders by a moment.

use axum::{
    Json,
    extract::{Path, State},
};
use omnibox::{Event, HandlerResult, event_handler};
use serde::Serialize;
use sqlx::PgTransaction;

use crate::{
    http::{App, Internal},
    orders::OrderPlaced,
};

omnibox::handlers!(database = sqlx::Postgres);

/// Adding is not idempotent, and need not be: what goes through `tx` is applied once.
#[event_handler(topic = "orders", event_type = "order.placed", version = 1)]
async fn add_order(order: Event<OrderPlaced>, tx: &mut PgTransaction<'_>) -> HandlerResult {
    let add = sqlx::query(
        "INSERT INTO totals (customer, orders, cents) VALUES ($1, 1, $2)
         ON CONFLICT (customer) DO UPDATE SET orders = totals.orders + 1, cents = totals.cents + $2",
    );
    add.bind(order.customer).bind(order.cents).execute(&mut **tx).await?;
    Ok(())
}

#[derive(Serialize)]
pub(crate) struct Totals {
    orders: i64,
    cents: i64,
}

/// `GET /customers/{customer}`
pub(crate) async fn show(
    State(app): State<App>,
    Path(customer): Path<i64>,
) -> Result<Json<Totals>, Internal> {
    let select = sqlx::query_as("SELECT orders, cents FROM totals WHERE customer = $1");
    let (orders, cents) = select.bind(customer).fetch_optional(&app.pool).await?.unwrap_or((0, 0));
    Ok(Json(Totals { orders, cents }))
}
