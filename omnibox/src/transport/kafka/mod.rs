//! Kafka, through rdkafka.

mod consumer;
mod native;
mod producer;
mod retention;
mod security;
mod settings;

use std::{sync::Arc, time::Duration};

use rdkafka::error::KafkaError;
pub use security::{OAuthToken, Sasl, Tls};
pub use settings::Kafka;

use self::producer::{Alone, Pipelined};
use super::{Broker, Reports, Sink, Subscription, Transport};
use crate::{Error, HandlerResult, Result, message::Record};

struct Connected {
    settings: Arc<Kafka>,
    alone: Alone,
}

impl From<Kafka> for Transport {
    fn from(settings: Kafka) -> Self {
        let settings = Arc::new(settings);
        Self(Arc::new(Connected { alone: Alone::new(settings.clone()), settings }))
    }
}

fn client_error(error: KafkaError) -> Error {
    match error {
        // Its own text repeats the value, which may be a password.
        KafkaError::ClientConfig(_, description, name, _) => {
            Error::setup(format!("Kafka property `{name}`: {description}"))
        }
        error => Error::Transport(error.into()),
    }
}

#[async_trait::async_trait]
impl Broker for Connected {
    fn mistakes(&self, topics: &[String]) -> Vec<String> {
        self.settings.mistakes(topics)
    }

    fn sink(&self, reports: Arc<Reports>) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Pipelined::new(self.settings.clone(), reports).map_err(client_error)?))
    }

    async fn send_alone(&self, record: &Record) -> HandlerResult {
        self.alone.send(record).await
    }

    fn subscribe(&self, group: &str, topics: &[String], handover: Duration) -> Result<Subscription> {
        consumer::subscribe(&self.settings, group, topics, handover)
    }

    async fn oldest_record(&self, topic: &str) -> Result<Option<i64>> {
        let (settings, topic) = (self.settings.clone(), topic.to_owned());
        let asked = tokio::task::spawn_blocking(move || retention::oldest_record(&settings, &topic));
        asked.await.map_err(Error::task)?.map_err(client_error)
    }
}
