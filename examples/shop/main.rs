//! An axum service that takes orders, and keeps each customer's totals from its own events.
//!
//! ```sh
//! DATABASE_URL=postgres://localhost/shop cargo run --example shop
//! curl localhost:3000/orders --json '{"customer": 7, "cents": 900}'
//! curl localhost:3000/customers/7
//! ```
//!
//! It listens on `LISTEN`, or else on `127.0.0.1:3000`, and needs no broker. To go through Kafka, put
//! `Kafka::new(brokers)` in place of `Transport::local()`.

#[path = "../common/mod.rs"]
mod common;
mod http;
mod orders;
mod totals;

use std::env;

use anyhow::Context as _;
use axum::{
    Router,
    routing::{get, post},
};
use omnibox::{Omnibox, Transport};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS orders (id bigserial PRIMARY KEY, customer bigint NOT NULL, cents bigint NOT NULL);
    CREATE TABLE IF NOT EXISTS totals (customer bigint PRIMARY KEY, orders bigint NOT NULL, cents bigint NOT NULL)";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    common::log_to_stderr();
    let pool = common::database(TABLES).await?;
    let service = Omnibox::builder(pool.clone(), Transport::local())
        .migrate()
        .relay()
        .consume("totals", totals::handlers(), ())
        .build()
        .await?;
    let router = Router::new()
        .route("/orders", post(orders::place))
        .route("/customers/{customer}", get(totals::show))
        .with_state(http::App { pool, outbox: service.outbox() });

    let address = env::var("LISTEN").unwrap_or_else(|_| "127.0.0.1:3000".into());
    let listener =
        TcpListener::bind(&address).await.with_context(|| format!("cannot listen on {address}"))?;
    let signal = omnibox::shutdown_signal()?;
    tracing::info!("listening on {}", listener.local_addr()?);

    // A signal stops omnibox, and the end of omnibox, for whatever reason, stops the server. Both finish their
    // work in flight. An event that a last request publishes waits in the log, for a replica or the next start.
    let stopped = CancellationToken::new();
    let server = axum::serve(listener, router).with_graceful_shutdown(stopped.clone().cancelled_owned());
    let (served, ran) = tokio::join!(server, async {
        let _stop_the_server = stopped.drop_guard();
        service.run_until(signal).await
    });
    ran?;
    Ok(served?)
}
