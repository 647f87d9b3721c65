//! The ledger's own table. Its schema is spelled out, because a role named `omnibox` would otherwise look in
//! the library's schema first.

use sqlx::PgConnection;

use super::events::PaymentReceived;

pub(crate) const CREATE_TABLE: &str = "CREATE TABLE IF NOT EXISTS public.ledger_entries (
    id bigserial PRIMARY KEY,
    account text NOT NULL,
    amount bigint NOT NULL,
    currency text NOT NULL
)";

/// Returns the new entry's id.
pub(crate) async fn insert(connection: &mut PgConnection, payment: &PaymentReceived) -> sqlx::Result<i64> {
    sqlx::query_scalar(
        "INSERT INTO public.ledger_entries (account, amount, currency) VALUES ($1, $2, $3) RETURNING id",
    )
    .bind(&payment.account)
    .bind(payment.amount)
    .bind(&payment.currency)
    .fetch_one(connection)
    .await
}
