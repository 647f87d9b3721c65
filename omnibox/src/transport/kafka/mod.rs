//! Kafka, through rdkafka.

mod assigned;
mod batches;
mod commits;
mod consumer;
mod extent;
mod gate;
mod inspector;
mod key_batches;
mod logs;
mod native;
mod partitioner;
mod producer;
mod pump;
mod retention;
mod security;
mod settings;
mod setup;
mod topic_ids;

use std::sync::Arc;

use rdkafka::{
    error::{KafkaError, KafkaResult},
    producer::Producer as _,
};
pub use security::{OAuthToken, Sasl, Tls};
pub use settings::Kafka;

use self::{batches::Batches, partitioner::Partitioner, producer::Alone, setup::Setup};
use super::{Broker, Membership, Reports, Sink, Subscription, TopicFacts, TopicOffsets, Transport};
pub use crate::message::Format;
use crate::{
    Error, HandlerResult, Result, Topic,
    message::{Layout, Record},
};

struct Connected {
    settings: Arc<Kafka>,
    alone: Alone,
    partitioner: Partitioner,
}

impl From<Kafka> for Transport {
    fn from(settings: Kafka) -> Self {
        let settings = Arc::new(settings);
        let partitioner = Partitioner::of(&settings.producer());
        Self(Arc::new(Connected { alone: Alone::new(settings.clone()), settings, partitioner }))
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
        Ok(Box::new(Batches::new(self.settings.clone(), reports).map_err(client_error)?))
    }

    async fn send_alone(&self, record: &Record) -> HandlerResult {
        self.alone.send(record).await
    }

    async fn layout(&self, topic: &str) -> Result<Option<Layout>> {
        let (client, topic) = (self.alone.client(), self.settings.on_broker(topic).into_owned());
        self.ask(move |_| extent::layout(client?.client(), &topic)).await
    }

    fn partition(&self, record: &Record) -> Option<i32> {
        Some(native::partition(self.partitioner, record.key()?, record.layout.as_ref()?.partitions))
    }

    async fn ends(&self, layout: &Layout) -> Result<Vec<i64>> {
        let (client, layout) = (self.alone.client(), layout.clone());
        self.ask(move |_| extent::ends(client?.client(), &layout)).await
    }

    fn subscribe(&self, membership: Membership<'_>) -> Result<Subscription> {
        consumer::subscribe(&self.settings, membership)
    }

    async fn oldest_record(&self, group: &str, topic: &str) -> Result<Option<i64>> {
        let (group, topic) = (group.to_owned(), topic.to_owned());
        self.ask(move |settings| retention::oldest_record(settings, &group, &topic)).await
    }

    async fn offsets(&self, group: &str, topic: &str, since: Option<i64>) -> Result<Option<TopicOffsets>> {
        let (group, topic) = (group.to_owned(), topic.to_owned());
        self.ask(move |settings| extent::of_topic(settings, &group, &topic, since)).await.map(Some)
    }

    async fn describe_topic(&self, topic: &str) -> Result<Option<TopicFacts>> {
        let topic = topic.to_owned();
        self.ask(move |settings| Setup::new(settings, &topic)?.describe()).await.map(Some)
    }

    async fn create_topic(&self, topic: &Topic) -> Result<Result<bool, String>> {
        let topic = topic.clone();
        self.ask(move |settings| Setup::new(settings, topic.name())?.create(&topic)).await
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
        answered.await.map_err(|error| Error::Transport(error.into()))?.map_err(|error| {
            match client_error(error) {
                Error::Transport(cause) => {
                    Error::Transport(format!("asking {}: {cause}", self.settings.brokers).into())
                }
                other => other,
            }
        })
    }
}
