//! The outside API: `POST {"cents": 900}` with an `Idempotency-Key` header. A repeated key gets the first answer.
//!
//! This client speaks plain HTTP. Use your provider's own, over TLS.

use std::env;

use anyhow::{Context as _, ensure};
use axum::http::{Request, Uri};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use omnibox::{HandlerError, ResultExt as _};
use uuid::Uuid;

#[derive(Clone)]
pub(crate) struct PaymentApi {
    client: Client<HttpConnector, String>,
    url: Uri,
}

pub(crate) enum Charge {
    Taken,
    Declined,
}

impl PaymentApi {
    pub(crate) fn from_env() -> anyhow::Result<Self> {
        let url = env::var("PAYMENT_API").context("set PAYMENT_API to the URL that takes charges")?;
        let url: Uri = url.parse().context("PAYMENT_API is not a URL")?;
        ensure!(url.scheme_str() == Some("http"), "PAYMENT_API must start with http://");
        Ok(Self { client: Client::builder(TokioExecutor::new()).build_http(), url })
    }

    /// Only a 402 is a decline. After any error the money may have moved, so the order stays pending.
    /// The group's timeout bounds the call.
    pub(crate) async fn charge(&self, key: Uuid, cents: i64) -> Result<Charge, HandlerError> {
        let request = Request::post(&self.url)
            .header("idempotency-key", key.to_string())
            .header("content-type", "application/json")
            .body(serde_json::json!({ "cents": cents }).to_string())?;
        match self.client.request(request).await.transient()?.status().as_u16() {
            200 | 201 => Ok(Charge::Taken),
            402 => Ok(Charge::Declined),
            // 409: the first call with this key is still running.
            status @ (409 | 429 | 502..=504) => Err(format!("the payment API answered {status}")).transient(),
            status => Err(format!("the payment API answered {status}").into()),
        }
    }
}
