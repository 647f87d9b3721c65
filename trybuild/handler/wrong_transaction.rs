include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

#[event_handler(topic = "orders", event_type = "order.placed", version = 1)]
async fn bill(_event: Event<OrderPlaced>, _tx: &mut sqlx::SqliteTransaction<'_>) -> HandlerResult {
    Ok(())
}

fn main() {}
