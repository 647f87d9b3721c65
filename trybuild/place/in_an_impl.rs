include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

impl App {
    #[event_handler]
    async fn bill(_event: Event<OrderPlaced>) -> HandlerResult {
        Ok(())
    }
}

fn main() {}
