include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

#[event_handler]
async fn bill(_event: Event<OrderPlaced>, _app: axum::extract::State<App>) -> HandlerResult {
    Ok(())
}

fn main() {}
