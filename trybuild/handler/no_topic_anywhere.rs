include!("../orders.rs");

omnibox::handlers!(state = App, database = sqlx::Postgres);

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, EventSchema)]
#[event(event_type = "paid", version = 1)]
struct Paid;

#[event_handler]
async fn bill(_event: Event<Paid>) -> HandlerResult {
    Ok(())
}

fn main() {}
