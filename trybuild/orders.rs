// What the cases in `attribute/` and `handler/` share.

pub use omnibox::{Event, EventSchema, HandlerResult, State, event_handler};

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, EventSchema)]
#[event(topic = "orders", event_type = "order.placed", version = 1)]
pub struct OrderPlaced {
    pub cents: i64,
}

#[derive(Clone)]
pub struct App;
