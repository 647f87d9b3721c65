use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order.placed", version = 1)]
enum OrderPlaced {
    Online(#[event(key)] u64),
    InStore(u64),
}

fn main() {}
