include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

#[event_handler(topic = "orders", event_type = "order.placed", version = any)]
async fn bill(_event: Event<App>) -> HandlerResult {
    Ok(())
}

fn main() {}
