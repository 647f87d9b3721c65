//! A relay's liveness, readiness and metrics, over HTTP.

use std::net::SocketAddr;

use axum::{Router, http::StatusCode, routing::get};
use metrics_exporter_prometheus::PrometheusBuilder;
use omnibox::observe::{Health, Unhealthy};
use tokio::net::TcpListener;

use crate::failure::Failure;

const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 9464);

/// Serves in the background. The default port may be another relay's, which is no reason not to relay.
pub(crate) async fn serve(address: Option<SocketAddr>, health: Health) -> Result<(), Failure> {
    let listener = match TcpListener::bind(address.unwrap_or(DEFAULT_ADDRESS)).await {
        Ok(listener) => listener,
        Err(error) if address.is_none() => {
            tracing::warn!(%error, "cannot listen on {DEFAULT_ADDRESS}, so there are no probes or metrics; see --listen");
            return Ok(());
        }
        Err(error) => return Err(Failure::Io("cannot listen on that address", error)),
    };
    let metrics = PrometheusBuilder::new()
        .install_recorder()
        .map_err(|error| Failure::Io("cannot record metrics", std::io::Error::other(error)))?;
    let probe = |ask: fn(&Health) -> Result<(), Unhealthy>| {
        let health = health.clone();
        get(async move || {
            ask(&health).map(|()| "ok\n").map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")))
        })
    };
    let routes = Router::new()
        .route("/livez", probe(Health::liveness))
        .route("/readyz", probe(Health::readiness))
        .route("/metrics", get(async move || metrics.render()));
    if let Ok(address) = listener.local_addr() {
        tracing::info!("serving /livez, /readyz and /metrics on http://{address}");
    }
    // It waits out errors of the listener, and never ends.
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
