include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

#[event_handler(topic = "orders", event_type = "order.placed", version = 1)]
async fn bill(_event: Event<OrderPlaced>) -> HandlerResult {
    Ok(())
}

#[event_handler]
async fn ship(_event: Event<OrderPlaced>) -> HandlerResult {
    Ok(())
}

fn main() {}
