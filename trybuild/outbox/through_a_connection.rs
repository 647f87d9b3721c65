use omnibox::{EventSchema, Outbox};

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, EventSchema)]
#[event(topic = "orders", event_type = "order.placed", version = 1)]
struct OrderPlaced {}

async fn place(outbox: Outbox, connection: &mut sqlx::PgConnection) -> omnibox::Result<()> {
    outbox.publish(connection, &OrderPlaced {}).await?;
    Ok(())
}

fn main() {}
