use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order.placed", version = 1)]
struct V1;

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order.placed", version = 2, migrates_from = V1)]
struct V2;

impl TryFrom<V1> for V2 {
    type Error = ();

    fn try_from(_: V1) -> Result<Self, ()> {
        Err(())
    }
}

fn main() {}
