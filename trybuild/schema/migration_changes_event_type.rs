use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order.placed", version = 1)]
struct V1;

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order.created", version = 2, migrates_from = V1)]
struct V2;

impl From<V1> for V2 {
    fn from(_: V1) -> Self {
        Self
    }
}

fn main() {}
