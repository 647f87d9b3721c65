include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

const ORDERS: u8 = 1;

#[event_handler(topic = ORDERS)]
async fn bill(_event: Event<OrderPlaced>) -> HandlerResult {
    Ok(())
}

fn main() {}
