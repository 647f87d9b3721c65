include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

#[event_handler(topic = "orders", event_type = "order.plaecd", version = any)]
async fn bill(_events: Vec<Event<OrderPlaced>>, _tx: &mut sqlx::PgTransaction<'_>) -> HandlerResult {
    Ok(())
}

fn main() {}
