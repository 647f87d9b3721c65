//! A library of handlers. Its binary names only the sets, never a handler.

use messaging::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An order, before it had a currency.
#[derive(Debug, Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order.placed", version = 1)]
pub struct OrderPlacedV1 {
    cents: i64,
}

/// An order.
#[derive(Debug, Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(topic = "orders", event_type = "order.placed", version = 2, migrates_from = OrderPlacedV1)]
pub struct OrderPlaced {
    amount: i64,
    #[event(key)]
    currency: String,
}

impl From<OrderPlacedV1> for OrderPlaced {
    fn from(old: OrderPlacedV1) -> Self {
        Self { amount: old.cents, currency: "USD".into() }
    }
}

/// The state of [`Invoices`].
#[derive(Clone, Debug)]
pub struct Taxes(pub i64);

messaging::handlers!(name = pub Invoices, state = Taxes, database = sqlx::Postgres);

// Nothing refers to this module, so only its registration keeps it in the binary.
mod invoices {
    use messaging::{Event, HandlerResult, State, event_handler};

    use crate::{OrderPlaced, Taxes};

    #[event_handler(set = crate::Invoices, topic = "orders", event_type = "order.placed", version = 2)]
    async fn open(
        order: Event<OrderPlaced>,
        tx: &mut sqlx::PgTransaction<'_>,
        State(taxes): State<Taxes>,
    ) -> HandlerResult {
        let insert = sqlx::query("INSERT INTO invoices (total) VALUES ($1)");
        insert.bind(order.amount + taxes.0).execute(&mut **tx).await?;
        Ok(())
    }
}

/// A set without a name.
pub mod audit {
    use messaging::{Event, HandlerResult, Tombstone, event_handler};

    messaging::handlers!(database = sqlx::Postgres);

    #[event_handler(topic = "orders", event_type = any, version = any)]
    async fn record(event: Event<serde_json::Value>) -> HandlerResult {
        println!("{event:?}");
        Ok(())
    }

    #[event_handler(topic = "orders", tombstones)]
    async fn forget(event: Event<Tombstone>) -> HandlerResult {
        println!("{event:?}");
        Ok(())
    }
}
