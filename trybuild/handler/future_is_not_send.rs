include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

#[event_handler(topic = "orders", event_type = "order.placed", version = 1)]
async fn bill(event: Event<OrderPlaced>) -> HandlerResult {
    let cents = std::rc::Rc::new(event.cents);
    std::future::ready(()).await;
    println!("{cents}");
    Ok(())
}

fn main() {}
