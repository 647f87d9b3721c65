include!("../orders.rs");

#[event_handler(topic = "orders", event_type = "order.placed", version = 1)]
async fn bill(_event: Event<OrderPlaced>, _app: State<App>) -> HandlerResult {
    Ok(())
}

fn main() {}
