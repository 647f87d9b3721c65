use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(event_type = "order.placed", version = 1, key = Self::total)]
struct OrderPlaced(f64);

impl OrderPlaced {
    fn total(&self) -> f64 {
        self.0
    }
}

fn main() {}
