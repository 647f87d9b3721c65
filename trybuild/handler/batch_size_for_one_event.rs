include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

#[event_handler(policy = omnibox::HandlerPolicy::new().batch_size(1000))]
async fn bill(_event: Event<OrderPlaced>) -> HandlerResult {
    Ok(())
}

fn main() {}
