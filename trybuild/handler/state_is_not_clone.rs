include!("../orders.rs");

pub struct Ledger;

omnibox::handlers!(state = Ledger, database = sqlx::Postgres);

#[event_handler(topic = "orders", event_type = "order.placed", version = 1)]
async fn bill(_event: Event<OrderPlaced>, _ledger: State<Ledger>) -> HandlerResult {
    Ok(())
}

fn main() {}
