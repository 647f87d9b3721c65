use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order.placed", version = 1, key = Self::id)]
struct OrderPlaced {
    #[event(key)]
    order_id: u64,
}

fn main() {}
