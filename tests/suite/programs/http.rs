//! The HTTP server of a child process.

use axum::{
    body::{Body, to_bytes},
    http::Request,
};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};

use super::process::Process;

pub(super) struct Server(String);

impl Server {
    /// At the address that the process logs after this text.
    pub(super) async fn of(process: &mut Process, before_address: &str) -> Self {
        process.logs(before_address).await;
        let log = process.log();
        Self(log.split_once(before_address).unwrap().1.lines().next().unwrap().into())
    }

    pub(super) async fn call(&self, method: &str, path: &str, body: String) -> (u16, String) {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.0));
        let request = request.header("content-type", "application/json").body(body).unwrap();
        let response = Client::builder(TokioExecutor::new()).build_http().request(request).await.unwrap();
        let status = response.status().as_u16();
        let body = to_bytes(Body::new(response.into_body()), 1 << 20).await.unwrap();
        (status, String::from_utf8_lossy(&body).into())
    }

    pub(super) async fn get(&self, path: &str) -> (u16, String) {
        self.call("GET", path, String::new()).await
    }

    /// The first sample of this metric whose labels have all of these texts.
    pub(super) async fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let (_, all) = self.get("/metrics").await;
        let wanted = |line: &&str| {
            line.starts_with(&format!("{name}{{")) && labels.iter().all(|label| line.contains(label))
        };
        all.lines().find(wanted)?.rsplit(' ').next()?.parse().ok()
    }
}
