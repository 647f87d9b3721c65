include!("../orders.rs");

#[derive(Clone)]
struct Shop;

omnibox::handlers!(state = App, database = sqlx::Postgres);

#[event_handler(topic = "orders", event_type = "order.placed", version = 1)]
async fn bill(_event: Event<OrderPlaced>, _shop: State<Shop>) -> HandlerResult {
    Ok(())
}

fn main() {}
