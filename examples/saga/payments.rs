//! The payment service, whose one step has an effect that no rollback can undo.

use omnibox::{Event, HandlerResult, Outbox, State, event_handler};
use sqlx::PgTransaction;

use crate::{
    api::{Charge, PaymentApi},
    events::{OrderPlaced, PaymentDeclined, PaymentTaken},
};

pub(crate) const TABLES: &str =
    "CREATE TABLE IF NOT EXISTS payments (order_id bigint PRIMARY KEY, cents bigint NOT NULL)";

omnibox::handlers!(state = PaymentApi, database = sqlx::Postgres);

/// If the process dies between the charge and the commit, this runs again with the same token, and the API
/// repeats its first answer instead of charging again.
#[event_handler(topic = "orders", event_type = "order.placed", version = 1)]
async fn take_payment(
    order: Event<OrderPlaced>,
    tx: &mut PgTransaction<'_>,
    State(api): State<PaymentApi>,
    outbox: Outbox,
) -> HandlerResult {
    let OrderPlaced { order_id, cents } = *order;
    match api.charge(order.idempotency_token(), cents).await? {
        Charge::Taken => {
            let record = sqlx::query("INSERT INTO payments VALUES ($1, $2)");
            record.bind(order_id).bind(cents).execute(&mut **tx).await?;
            outbox.publish(tx, &PaymentTaken { order_id }).await?
        }
        // A decline is an answer, not a failure: an error would roll this event back.
        Charge::Declined => outbox.publish(tx, &PaymentDeclined { order_id }).await?,
    };
    Ok(())
}
