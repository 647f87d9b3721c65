use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order.placed", version = 1)]
struct OrderPlaced {
    #[event(key)]
    order_id: u64,
    #[event(key)]
    customer_id: u64,
}

fn main() {}
