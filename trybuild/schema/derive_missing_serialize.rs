#[derive(serde::Deserialize, schemars::JsonSchema, omnibox::EventSchema)]
#[event(topic = "orders", event_type = "order.placed", version = 1)]
struct OrderPlaced {
    #[event(key)]
    order_id: u64,
}

fn main() {}
