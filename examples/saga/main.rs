//! A saga across two services, each with a database of its own.
//!
//! ```text
//! orders: reserve a seat ── order.placed ──▶ payments: charge through an outside API
//! orders: confirm        ◀─ payment.taken ───┤
//! orders: free the seat  ◀─ payment.declined ┘
//! ```
//!
//! ```sh
//! export KAFKA_BROKERS=localhost:9092   # with topics `orders` and `payments`
//! DATABASE_URL=postgres://localhost/orders cargo run --example saga orders
//! DATABASE_URL=postgres://localhost/payments PAYMENT_API=http://localhost:4000/charges cargo run --example saga payments
//! DATABASE_URL=postgres://localhost/orders cargo run --example saga place 12A 900   # a seat, and cents
//! ```
//!
//! `api.rs` says what `PAYMENT_API` must answer. Kill either service at any moment: each order is charged once.

mod api;
#[path = "../common/mod.rs"]
mod common;
mod events;
mod orders;
mod payments;

use std::env;

use anyhow::{Context as _, bail};
use omnibox::{Handlers, Kafka, Omnibox};
use sqlx::Postgres;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    common::log_to_stderr();
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["orders"] => serve("orders", orders::TABLES, orders::handlers(), ()).await,
        ["payments"] => {
            serve("payments", payments::TABLES, payments::handlers(), api::PaymentApi::from_env()?).await
        }
        ["place", seat, cents] => {
            let cents = cents.parse().context("CENTS must be a whole number above 0")?;
            let id = orders::place(&common::database(orders::TABLES).await?, seat, cents).await?;
            println!("order {id} is pending");
            Ok(())
        }
        _ => bail!("usage: saga orders | saga payments | saga place SEAT CENTS"),
    }
}

async fn serve<S: Clone + Send + Sync + 'static>(
    name: &str,
    tables: &'static str,
    handlers: Handlers<S, Postgres>,
    state: S,
) -> anyhow::Result<()> {
    let brokers = env::var("KAFKA_BROKERS").context("set KAFKA_BROKERS to a list of host:port")?;
    let service = Omnibox::builder(common::database(tables).await?, Kafka::new(brokers))
        .migrate()
        .relay()
        .consume(name, handlers, state)
        .build()
        .await?;
    let stop = omnibox::shutdown_signal()?;
    tracing::info!("{name} is running");
    Ok(service.run_until(stop).await?)
}
