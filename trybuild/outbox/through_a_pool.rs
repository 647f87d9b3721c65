use omnibox::{EventSchema, Outbox};

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, EventSchema)]
#[event(topic = "orders", event_type = "order.placed", version = 1)]
struct OrderPlaced {}

async fn place(outbox: Outbox, pool: sqlx::PgPool) -> omnibox::Result<()> {
    outbox.publish(&pool, &OrderPlaced {}).await?;
    Ok(())
}

fn main() {}
