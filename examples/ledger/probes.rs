//! What the ledger shows its supervisor and Prometheus.

use std::time::Duration;

use axum::{Router, http::StatusCode, routing::get};
use metrics_exporter_prometheus::PrometheusBuilder;
use omnibox::observe::{Health, Unhealthy};
use tokio::net::TcpListener;

/// Serves `/livez`, `/readyz` and `/metrics` in the background. Call it before the service runs.
pub(crate) async fn serve(address: &str, health: Health) -> anyhow::Result<()> {
    let metrics =
        PrometheusBuilder::new().set_buckets(omnibox::observe::HISTOGRAM_BUCKETS)?.install_recorder()?;
    let upkeep = metrics.clone();
    // Without it the exporter keeps every sample until it is scraped.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });

    let (live, ready) = (health.clone(), health);
    let routes = Router::new()
        .route("/livez", get(async move || live.liveness().map_err(unavailable)))
        .route("/readyz", get(async move || ready.readiness().map_err(unavailable)))
        .route("/metrics", get(async move || metrics.render()));
    let listener = TcpListener::bind(address).await?;
    tracing::info!("probes and metrics are on http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

fn unavailable(why: Unhealthy) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, why.to_string())
}
