include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

impl App {
    #[event_handler(topic = "orders", event_type = "order.placed", version = 1)]
    async fn bill(&self, _event: Event<OrderPlaced>) -> HandlerResult {
        Ok(())
    }
}

fn main() {}
