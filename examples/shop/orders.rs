//! The write side: an order and its event commit together, or neither does.

use std::num::NonZeroU32;

use axum::{Json, extract::State, http::StatusCode};
use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::http::{App, Internal};

#[derive(Deserialize)]
pub(crate) struct NewOrder {
    customer: i64,
    cents: NonZeroU32,
}

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(topic = "orders", event_type = "order.placed", version = 1)]
pub(crate) struct OrderPlaced {
    pub id: i64,
    #[event(key)]
    pub customer: i64,
    pub cents: i64,
}

/// `POST /orders`
pub(crate) async fn place(
    State(app): State<App>,
    Json(order): Json<NewOrder>,
) -> Result<(StatusCode, Json<OrderPlaced>), Internal> {
    let (customer, cents) = (order.customer, i64::from(order.cents.get()));
    let mut tx = app.pool.begin().await?;
    let insert = sqlx::query_scalar("INSERT INTO orders (customer, cents) VALUES ($1, $2) RETURNING id");
    let id = insert.bind(customer).bind(cents).fetch_one(&mut *tx).await?;
    let placed = OrderPlaced { id, customer, cents };
    app.outbox.publish(&mut tx, &placed).await?;
    tx.commit().await?;
    Ok((StatusCode::CREATED, Json(placed)))
}
