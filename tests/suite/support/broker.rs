//! librdkafka's mock cluster, or the broker that `OMNIBOX_TEST_KAFKA_BROKERS` names.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use omnibox::Kafka;
use rdkafka::{
    ClientConfig, Message as _, Offset, TopicPartitionList,
    admin::{AdminClient, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer as _},
    message::{Header, Headers as _, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};
use uuid::Uuid;

use super::{
    PATIENCE,
    mock::{Cluster, Mock},
};

const BROKERS: &str = "OMNIBOX_TEST_KAFKA_BROKERS";

pub(crate) struct Broker {
    mock: Option<Cluster>,
    pub servers: String,
    /// Keeps tests apart on a broker that they share. It goes before topics and groups.
    pub prefix: String,
    producer: FutureProducer,
    pub(super) admin: OnceLock<AdminClient<DefaultClientContext>>,
}

/// A record as any producer might write it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Raw {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    pub timestamp: Option<i64>,
    /// Where it is sent, in place of its key's partition.
    pub partition: Option<i32>,
}

impl Raw {
    /// Sets a header, in place of any other of its name.
    pub(crate) fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.retain(|(other, _)| other != name);
        self.headers.push((name.into(), Some(value.as_ref().into())));
        self
    }

    pub(crate) fn value(self, value: impl AsRef<[u8]>) -> Self {
        Self { value: Some(value.as_ref().into()), ..self }
    }

    pub(crate) fn text(&self, header: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(name, _)| name == header)?;
        str::from_utf8(value.as_ref()?).ok()
    }
}

/// A record on the broker, and its partition.
pub(crate) type Seen = (i32, Raw);

impl Broker {
    pub(crate) fn new() -> Self {
        if std::env::var_os(BROKERS).is_some() { Self::apache() } else { Self::mocked() }
    }

    pub(crate) fn apache() -> Self {
        let servers = std::env::var(BROKERS).expect("run this test with `scripts/check-kafka`");
        Self::at(None, servers, format!("{}.", Uuid::new_v4().simple()))
    }

    /// For a test that injects errors, takes the broker down, or needs the topics' bare names.
    pub(crate) fn mocked() -> Self {
        let mock = Cluster::start();
        let servers = mock.control().bootstrap_servers();
        Self::at(Some(mock), servers, String::new())
    }

    fn at(mock: Option<Cluster>, servers: String, prefix: String) -> Self {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &servers)
            .set("partitioner", "murmur2_random")
            // A new partition can refuse a first batch and take the second. The first is then lost, and reported as sent.
            .set("max.in.flight", "1")
            .set("enable.idempotence", "true");
        Self { mock, servers, prefix, producer: config.create().unwrap(), admin: OnceLock::new() }
    }

    pub(crate) fn is_mock(&self) -> bool {
        self.mock.is_some()
    }

    pub(crate) fn mock(&self) -> Mock<'_> {
        self.mock.as_ref().expect("this test needs `Broker::mocked`").control()
    }

    /// Settings that are the defaults, but for how long things take.
    pub(crate) fn kafka(&self) -> Kafka {
        let protocol = std::env::var("OMNIBOX_TEST_KAFKA_PROTOCOL").ok().filter(|_| !self.is_mock());
        Kafka::new(&self.servers)
            .topic_prefix(&self.prefix)
            .set("group.protocol", protocol.as_deref().unwrap_or("classic"))
            .set("fetch.wait.max.ms", "50")
            .set("message.timeout.ms", "2000")
            .set("reconnect.backoff.max.ms", "200")
    }

    pub(crate) async fn create_topic(&self, topic: &str, partitions: i32) {
        if let Some(mock) = &self.mock {
            return mock.control().create_topic(&self.on_broker(topic), partitions, 1).unwrap();
        }
        let in_sync = (self.nodes() / 2 + 1).to_string();
        let replication = TopicReplication::Fixed(self.nodes());
        self.create_topic_with(topic, partitions, replication, &[("min.insync.replicas", &in_sync)]).await;
    }

    /// With a new producer, which knows nothing of how the topics were.
    pub(crate) fn reconnect(&mut self) {
        *self = Self::at(self.mock.take(), self.servers.clone(), self.prefix.clone());
    }

    pub(crate) async fn produce(&self, topic: &str, records: impl IntoIterator<Item = Raw>) {
        let topic = self.on_broker(topic);
        let send = |raw: Raw| {
            let headers = raw.headers.iter().fold(OwnedHeaders::new(), |headers, (key, value)| {
                headers.insert(Header { key, value: value.as_ref() })
            });
            let mut record = FutureRecord::to(&topic).headers(headers);
            (record.key, record.payload) = (raw.key.as_ref(), raw.value.as_ref());
            (record.timestamp, record.partition) = (raw.timestamp, raw.partition);
            self.producer.send_result(record).map_err(|(error, _)| error).unwrap()
        };
        for delivery in records.into_iter().map(send).collect::<Vec<_>>() {
            delivery.await.unwrap().unwrap();
        }
    }

    /// Reads a topic from its start, until what has been read is `enough`.
    pub(crate) fn read(&self, topic: &str, enough: impl Fn(&[Seen]) -> bool) -> Vec<Seen> {
        let (consumer, partitions) = self.consumer(topic, "reader");
        consumer.assign(&partitions).unwrap();
        let (mut seen, began) = (Vec::new(), Instant::now());
        while !enough(&seen) {
            assert!(began.elapsed() < PATIENCE, "only {} records came", seen.len());
            let Some(Ok(message)) = consumer.poll(Duration::from_millis(100)) else { continue };
            let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
            let raw = Raw {
                key: message.key().map(Into::into),
                value: message.payload().map(Into::into),
                headers: headers.map(|header| (header.key.into(), header.value.map(Into::into))).collect(),
                timestamp: message.timestamp().to_millis(),
                partition: None,
            };
            seen.push((message.partition(), raw));
        }
        seen
    }

    /// The sum of a group's committed offsets.
    pub(crate) fn committed(&self, topic: &str, group: &str) -> i64 {
        let (consumer, partitions) = self.consumer(topic, group);
        let committed = consumer.committed_offsets(partitions, PATIENCE).unwrap();
        committed
            .elements()
            .iter()
            .filter_map(|partition| partition.offset().to_raw())
            .map(|at| at.max(0))
            .sum()
    }

    pub(crate) fn consumer(&self, topic: &str, group: &str) -> (BaseConsumer, TopicPartitionList) {
        let topic = self.on_broker(topic);
        let mut config = self.config();
        config.set("group.id", group).set("enable.auto.commit", "false").set("fetch.wait.max.ms", "20");
        let consumer: BaseConsumer = config.create().unwrap();
        let mut partitions = TopicPartitionList::new();
        for partition in consumer.fetch_metadata(Some(&topic), PATIENCE).unwrap().topics()[0].partitions() {
            partitions.add_partition_offset(&topic, partition.id(), Offset::Beginning).unwrap();
        }
        (consumer, partitions)
    }

    pub(super) fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        // So that it soon leaves a node that is frozen.
        config.set("socket.timeout.ms", "5000").set("topic.metadata.refresh.interval.ms", "2000");
        config.set("bootstrap.servers", &self.servers);
        config
    }
}
