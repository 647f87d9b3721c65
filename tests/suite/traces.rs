//! One trace from a request to a handler's retries, as OpenTelemetry's own exporter sends it to a collector.

use std::sync::{Arc, Mutex};

use axum::{Json, Router, routing::post};
use omnibox::{Draft, Handlers, On, Outbox};
use opentelemetry::trace::TracerProvider as _;
use opentelemetry_otlp::{Protocol, WithExportConfig as _};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use serde_json::Value;
use sqlx::Postgres;
use tokio::runtime::{Handle, Runtime};
use tracing::Instrument as _;
use tracing_subscriber::{Layer as _, filter::LevelFilter, layer::SubscriberExt as _};

use crate::support::{Running, Step, World, eventually, step};

/// The exporter's HTTP client needs a runtime, and the SDK calls it from a plain thread.
#[derive(Debug)]
struct OnRuntime(Handle, opentelemetry_otlp::SpanExporter);

impl SpanExporter for OnRuntime {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.block_on(self.1.export(batch))
    }
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Value>>>);

impl Collector {
    fn provider(&self, runtime: &Runtime) -> SdkTracerProvider {
        let spans = self.0.clone();
        let collect = async move |Json(request): Json<Value>| {
            let scopes = request["resourceSpans"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(|each| each["scopeSpans"].as_array().unwrap());
            spans
                .lock()
                .unwrap()
                .extend(scopes.flat_map(|scope| scope["spans"].as_array().unwrap()).cloned());
        };
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = format!("http://{}/v1/traces", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, Router::new().route("/v1/traces", post(collect))).into_future());
        let otlp = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpJson)
            .with_endpoint(endpoint);
        SdkTracerProvider::builder()
            .with_batch_exporter(OnRuntime(runtime.handle().clone(), otlp.build().unwrap()))
            .build()
    }

    fn named(&self, name: &str) -> Vec<Value> {
        self.0.lock().unwrap().iter().filter(|span| span["name"] == name).cloned().collect()
    }
}

fn attribute(span: &Value, key: &str) -> Option<String> {
    let found = span["attributes"].as_array()?.iter().find(|attribute| attribute["key"] == key)?;
    Some(found["value"].as_object()?.values().next()?.as_str()?.into())
}

#[test]
fn one_trace_runs_from_the_request_through_the_relay_to_each_attempt() {
    let (collecting, collector) = (Runtime::new().unwrap(), Collector::default());
    let provider = collector.provider(&collecting);
    let layer =
        tracing_opentelemetry::layer().with_tracer(provider.tracer("test")).with_filter(LevelFilter::INFO);
    // On one thread, so that this subscriber is this test's alone.
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let world = World::<Postgres>::new().await;
        let handlers = Handlers::new().handle_in_transaction(On::<Step>::event("steps"), |step, tx, _| {
            Box::pin(async move {
                if step.attempt() < 3 {
                    return Err(format!("cannot book {}", step.key).into());
                }
                Outbox::new().publish(tx, Draft::json("news", "applied", 1, &1)?).await?;
                Ok(())
            })
        });
        let relay = omnibox::Relay::default().topics(["steps"]);
        let service =
            Running::start(world.builder().relay_with(relay).consume(world.settings(), handlers, ())).await;
        world.publish([&step("hunter2", 1)]).instrument(tracing::info_span!("request")).await;
        eventually!(service.stats.handled() == 1);
        service.stop().await;
    });
    provider.shutdown().unwrap();

    let only = |name| <[Value; 1]>::try_from(collector.named(name)).unwrap()[0].clone();
    let [request, create, send, news] = ["request", "create steps", "send steps", "create news"].map(only);
    let attempts = collector.named("process steps");
    let children = [(&create, &request), (&send, &create), (&news, &attempts[2])];
    for (child, parent) in children.into_iter().chain(attempts.iter().map(|attempt| (attempt, &create))) {
        assert_eq!(
            (&child["traceId"], &child["parentSpanId"]),
            (&request["traceId"], &parent["spanId"]),
            "{child:#}"
        );
    }
    // Producer, client and consumer.
    assert_eq!([&create["kind"], &send["kind"], &attempts[0]["kind"]], [4, 3, 5]);
    let of_attempts =
        |key| Vec::from_iter(attempts.iter().map(|attempt| attribute(attempt, key).unwrap_or_default()));
    assert_eq!(of_attempts("omnibox.attempt"), ["1", "2", "3"]);
    assert_eq!(of_attempts("error.type"), ["failed", "failed", ""]);
    assert_eq!(
        (&attempts[0]["status"]["code"], of_attempts("messaging.system")),
        (&2.into(), vec!["kafka".into(); 3])
    );
    assert_eq!(of_attempts("messaging.message.id")[0], attribute(&create, "messaging.message.id").unwrap());
    assert_eq!(of_attempts("messaging.operation.type")[0], "process");
    assert_eq!(of_attempts("messaging.kafka.offset")[0], "0");
    assert!(!Value::from(collector.0.lock().unwrap().clone()).to_string().contains("hunter2"));
}
