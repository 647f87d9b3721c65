include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

#[event_handler(policy = omnibox::HandlerPolicy::new().retry(omnibox::Retry::attempts(0)))]
async fn bill(_event: Event<OrderPlaced>) -> HandlerResult {
    Ok(())
}

fn main() {}
