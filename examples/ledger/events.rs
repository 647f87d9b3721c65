//! What the ledger reads and writes. Each event is keyed by its account, so an account's events keep their order.

use omnibox::EventSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A payment from the time when all were in dollars.
#[derive(Debug, Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(topic = "payments", event_type = "payment.received", version = 1)]
pub(crate) struct PaymentReceivedV1 {
    #[event(key)]
    pub account: String,
    pub cents: i64,
}

/// Money has arrived for an account.
#[derive(Debug, Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(topic = "payments", event_type = "payment.received", version = 2, migrates_from = PaymentReceivedV1)]
pub(crate) struct PaymentReceived {
    #[event(key)]
    pub account: String,
    /// In the currency's smallest unit.
    pub amount: i64,
    pub currency: String,
}

impl From<PaymentReceivedV1> for PaymentReceived {
    fn from(old: PaymentReceivedV1) -> Self {
        Self { account: old.account, amount: old.cents, currency: "USD".into() }
    }
}

/// A payment has been booked.
#[derive(Debug, Serialize, Deserialize, JsonSchema, EventSchema)]
#[event(topic = "ledger", event_type = "entry.posted", version = 1)]
pub(crate) struct EntryPosted {
    /// The `id` of its row in `ledger_entries`.
    pub entry_id: i64,
    #[event(key)]
    pub account: String,
    pub amount: i64,
    pub currency: String,
}
