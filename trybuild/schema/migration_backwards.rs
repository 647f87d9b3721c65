use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order.placed", version = 1, migrates_from = V2)]
struct V1;

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order.placed", version = 2)]
struct V2;

impl From<V2> for V1 {
    fn from(_: V2) -> Self {
        Self
    }
}

fn main() {}
