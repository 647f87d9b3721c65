//! All that the two services know of each other.

use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(topic = "orders", event_type = "order.placed", version = 1)]
pub(crate) struct OrderPlaced {
    #[event(key)]
    pub order_id: i64,
    pub cents: i64,
}

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(topic = "payments", event_type = "payment.taken", version = 1)]
pub(crate) struct PaymentTaken {
    #[event(key)]
    pub order_id: i64,
}

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(topic = "payments", event_type = "payment.declined", version = 1)]
pub(crate) struct PaymentDeclined {
    #[event(key)]
    pub order_id: i64,
}
