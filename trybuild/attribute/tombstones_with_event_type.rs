include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

#[event_handler(topic = "orders", tombstones, event_type = "order.placed")]
async fn bill(_event: Event<OrderPlaced>) -> HandlerResult {
    Ok(())
}

fn main() {}
