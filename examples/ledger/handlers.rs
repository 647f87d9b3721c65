//! What the ledger does with each event.

use omnibox::{Event, HandlerError, HandlerResult, Outbox, event_handler};
use sqlx::PgTransaction;

use super::{
    entries,
    events::{EntryPosted, PaymentReceived},
};

omnibox::handlers!(database = sqlx::Postgres);

/// Also receives version 1, migrated. The entry, its event and the mark that this payment was handled commit
/// together, so a payment that is delivered twice is booked once.
#[event_handler(topic = "payments", event_type = "payment.received", version = 2)]
pub(crate) async fn post_entry(
    payment: Event<PaymentReceived>,
    tx: &mut PgTransaction<'_>,
    outbox: Outbox,
) -> HandlerResult {
    if payment.amount < 0 {
        // No retry would help. This account's later payments wait for an operator; the others go on.
        return Err(HandlerError::permanent("the amount is negative"));
    }
    let entry_id = entries::insert(tx, &payment).await?;
    let PaymentReceived { account, amount, currency } = payment.into_payload();
    outbox.publish(tx, &EntryPosted { entry_id, account, amount, currency }).await?;
    Ok(())
}
