//! Kafka, through rdkafka.

mod consumer;
mod extent;
mod inspector;
mod native;
mod producer;
mod pump;
mod retention;
mod runs;
mod security;
mod settings;

use std::sync::Arc;

use rdkafka::error::{KafkaError, KafkaResult};
pub use security::{OAuthToken, Sasl, Tls};
pub use settings::Kafka;

use self::producer::{Alone, Pipelined};
use super::{Broker, Extent, Membership, Reports, Sink, Subscription, Transport};
pub use crate::message::Format;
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
    fn system(&self) -> &'static str {
        "kafka"
    }

    fn mistakes(&self, topics: &[String]) -> Vec<String> {
        self.settings.mistakes(topics)
    }

    fn sink(&self, reports: Arc<Reports>) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Pipelined::new(self.settings.clone(), reports).map_err(client_error)?))
    }

    async fn send_alone(&self, record: &Record) -> HandlerResult {
        self.alone.send(record).await
    }

    fn subscribe(&self, membership: Membership<'_>) -> Result<Subscription> {
        consumer::subscribe(&self.settings, membership)
    }

    async fn oldest_record(&self, topic: &str) -> Result<Option<i64>> {
        let topic = topic.to_owned();
        self.ask(move |settings| retention::oldest_record(settings, &topic)).await
    }

    async fn partitions(&self, group: &str, topic: &str, since: Option<i64>) -> Result<Option<Vec<Extent>>> {
        let (group, topic) = (group.to_owned(), topic.to_owned());
        self.ask(move |settings| extent::partitions(settings, &group, &topic, since)).await.map(Some)
    }
}

impl Connected {
    /// On a thread of its own: a runtime that is dropped would wait for one of its pool.
    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Kafka) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let (settings, (answer, answered)) = (self.settings.clone(), tokio::sync::oneshot::channel());
        let mistakes = settings.mistakes(&[]);
        if !mistakes.is_empty() {
            return Err(Error::Setup(mistakes));
        }
        let asking = std::thread::Builder::new().name("omnibox-inspector".into());
        asking
            .spawn(move || drop(answer.send(question(&settings))))
            .map_err(|error| Error::Transport(error.into()))?;
        answered.await.map_err(|error| Error::Transport(error.into()))?.map_err(client_error)
    }
}
