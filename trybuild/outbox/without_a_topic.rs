use omnibox::{EventSchema, Outbox};

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema, EventSchema)]
#[event(event_type = "order.placed", version = 1)]
struct OrderPlaced {}

async fn place(outbox: Outbox, tx: &mut sqlx::PgTransaction<'_>) -> omnibox::Result<()> {
    outbox.publish(tx, &OrderPlaced {}).await?;
    Ok(())
}

fn main() {}
