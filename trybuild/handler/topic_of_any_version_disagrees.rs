include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

#[event_handler(topic = "oders", event_type = "order.placed", version = any)]
async fn bill(_event: Event<OrderPlaced>) -> HandlerResult {
    Ok(())
}

fn main() {}
