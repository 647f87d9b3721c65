use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order.placed", version = 2, migrates_from = OrderPlacedV1, starts_anew)]
struct OrderPlaced;

fn main() {}
