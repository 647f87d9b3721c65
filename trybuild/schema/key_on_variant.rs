use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order.placed", version = 1)]
enum OrderPlaced {
    #[event(key)]
    Online(u64),
}

fn main() {}
