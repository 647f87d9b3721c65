//! What every route shares.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use omnibox::Outbox;
use sqlx::PgPool;

#[derive(Clone)]
pub(crate) struct App {
    pub pool: PgPool,
    pub outbox: Outbox,
}

/// A failure of ours. The log gets the reason, and the client only the status.
pub(crate) struct Internal(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Internal {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Internal {
    fn into_response(self) -> Response {
        tracing::error!("a request failed: {:#}", self.0);
        StatusCode::INTERNAL_SERVER_ERROR.into_response()
    }
}
