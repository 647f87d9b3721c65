//! A payment provider on loopback that honours idempotency keys.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;

use crate::support::Gate;

/// A larger charge is declined.
pub(super) const LIMIT: i64 = 1000;

#[derive(Clone, Default)]
pub(super) struct PaymentApi {
    pub books: Arc<Mutex<Books>>,
    /// Holds each answer back, after the money has moved.
    pub answers: Gate,
}

#[derive(Default)]
pub(super) struct Books {
    /// The key of each call.
    pub calls: Vec<String>,
    /// The cents of each charge.
    pub charges: Vec<i64>,
    /// How many of the next answers a gateway replaces with 503.
    pub answers_to_lose: u32,
    outcomes: HashMap<String, StatusCode>,
}

impl PaymentApi {
    /// Serves until the test ends. Returns the URL.
    pub(super) async fn serve(&self) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/charges", listener.local_addr().unwrap());
        let router = Router::new().route("/charges", post(charge)).with_state(self.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        url
    }
}

async fn charge(State(api): State<PaymentApi>, headers: HeaderMap, Json(body): Json<Value>) -> StatusCode {
    let key = headers["idempotency-key"].to_str().unwrap();
    let status = api.books.lock().charge(key, body["cents"].as_i64().unwrap());
    api.answers.pass().await;
    status
}

impl Books {
    fn charge(&mut self, key: &str, cents: i64) -> StatusCode {
        self.calls.push(key.into());
        let outcome = *self.outcomes.entry(key.into()).or_insert_with(|| {
            if cents > LIMIT {
                return StatusCode::PAYMENT_REQUIRED;
            }
            self.charges.push(cents);
            StatusCode::CREATED
        });
        if self.answers_to_lose > 0 {
            self.answers_to_lose -= 1;
            return StatusCode::SERVICE_UNAVAILABLE;
        }
        outcome
    }
}
