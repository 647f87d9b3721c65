include!("../orders.rs");

#[derive(serde::Deserialize)]
struct Order {}

omnibox::handlers!(state = App, database = sqlx::Postgres);

#[event_handler(topic = "orders", event_type = "order.placed", version = 1)]
async fn bill(_event: Event<Order>) -> HandlerResult {
    Ok(())
}

fn main() {}
