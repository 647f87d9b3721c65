include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

#[event_handler(topic = "orders", event_type = "order.*", version = any)]
async fn bill(_event: Event<serde_json::Value>) -> HandlerResult {
    Ok(())
}

fn main() {}
