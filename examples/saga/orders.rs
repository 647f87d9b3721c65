//! The order service, which starts the saga and ends it.

use std::num::NonZeroU32;

use anyhow::ensure;
use omnibox::{Event, HandlerResult, Outbox, event_handler};
use sqlx::{PgPool, PgTransaction};

use crate::events::{OrderPlaced, PaymentDeclined, PaymentTaken};

pub(crate) const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS orders (id bigserial PRIMARY KEY, cents bigint NOT NULL, status text NOT NULL);
    CREATE TABLE IF NOT EXISTS reservations (seat text PRIMARY KEY, order_id bigint NOT NULL UNIQUE)";

/// The order, its reservation and its event commit together. Returns the order's id.
pub(crate) async fn place(pool: &PgPool, seat: &str, cents: NonZeroU32) -> anyhow::Result<i64> {
    let cents = i64::from(cents.get());
    let mut tx = pool.begin().await?;
    let insert = sqlx::query_scalar("INSERT INTO orders (cents, status) VALUES ($1, 'pending') RETURNING id");
    let order_id = insert.bind(cents).fetch_one(&mut *tx).await?;
    let reserve = sqlx::query("INSERT INTO reservations VALUES ($1, $2) ON CONFLICT DO NOTHING");
    let reserved = reserve.bind(seat).bind(order_id).execute(&mut *tx).await?.rows_affected();
    ensure!(reserved == 1, "seat {seat} is taken");
    Outbox::new().publish(&mut tx, &OrderPlaced { order_id, cents }).await?;
    tx.commit().await?;
    Ok(order_id)
}

omnibox::handlers!(database = sqlx::Postgres);

#[event_handler(topic = "payments", event_type = "payment.taken", version = 1)]
async fn confirm(payment: Event<PaymentTaken>, tx: &mut PgTransaction<'_>) -> HandlerResult {
    let confirm = sqlx::query("UPDATE orders SET status = 'confirmed' WHERE id = $1");
    confirm.bind(payment.order_id).execute(&mut **tx).await?;
    Ok(())
}

/// The compensation: the reservation committed long ago, so it takes a new transaction to undo it.
#[event_handler(topic = "payments", event_type = "payment.declined", version = 1)]
async fn cancel(payment: Event<PaymentDeclined>, tx: &mut PgTransaction<'_>) -> HandlerResult {
    let cancel = sqlx::query("UPDATE orders SET status = 'cancelled' WHERE id = $1");
    cancel.bind(payment.order_id).execute(&mut **tx).await?;
    let release = sqlx::query("DELETE FROM reservations WHERE order_id = $1");
    release.bind(payment.order_id).execute(&mut **tx).await?;
    Ok(())
}
