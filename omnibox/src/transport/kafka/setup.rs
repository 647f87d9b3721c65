//! Creating topics, and reading how they are set up.

use std::{
    task::Poll,
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    admin::{AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication},
    client::DefaultClientContext,
    error::{KafkaResult, RDKafkaErrorCode as Code},
};

use super::{Kafka, inspector::DEADLINE, pump::wait_a_little};
use crate::{
    Topic,
    transport::{TopicFacts, TopicSettings},
};

const RETENTION: &str = "retention.ms";
const CLEANUP: &str = "cleanup.policy";
const MIN_IN_SYNC: &str = "min.insync.replicas";
const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";

/// A client for one topic. Its calls block.
pub(super) struct Setup {
    client: AdminClient<DefaultClientContext>,
    /// Its name on the broker.
    topic: String,
}

impl Setup {
    pub(super) fn new(settings: &Kafka, topic: &str) -> KafkaResult<Self> {
        let client: AdminClient<_> = settings.admin().create()?;
        settings.tokens.give(client.inner())?;
        Ok(Self { client, topic: settings.on_broker(topic).into_owned() })
    }

    /// Without the settings.
    fn layout(&self) -> KafkaResult<TopicFacts> {
        let metadata = self.client.inner().fetch_metadata(Some(&self.topic), DEADLINE)?;
        let found = metadata.topics().iter().find(|topic| topic.error().is_none());
        let partitions = found.map_or_default(|topic| topic.partitions());
        Ok(TopicFacts {
            brokers: metadata.brokers().len(),
            partitions: partitions.len(),
            replication: partitions.iter().map(|partition| partition.replicas().len()).min().unwrap_or(0),
            settings: None,
        })
    }

    pub(super) fn describe(&self) -> KafkaResult<TopicFacts> {
        let layout = self.layout()?;
        let asked = wait(self.client.describe_configs([&ResourceSpecifier::Topic(&self.topic)], &options()));
        let settings = asked.ok().and_then(|mut answers| read_settings(&answers.pop()?.ok()?));
        Ok(TopicFacts { settings, ..layout })
    }

    /// Returns whether the topic was missing, or else why the broker refuses.
    pub(super) fn create(&self, wanted: &Topic) -> KafkaResult<Result<bool, String>> {
        // Asked first, so that a service needs no right to create what is there.
        if self.layout()?.partitions > 0 {
            return Ok(Ok(false));
        }
        // The brokers that answer just now may be fewer than the cluster has, so it is asked for 3 first.
        let mut replication = wanted.replication.unwrap_or(3);
        loop {
            return Ok(match self.create_with(wanted, replication)? {
                Ok(()) => Ok(self.wait_until_known().map(|()| true)?),
                Err(Code::TopicAlreadyExists) => Ok(false),
                Err(Code::InvalidReplicationFactor) if wanted.replication.is_none() && replication > 1 => {
                    replication -= 1;
                    continue;
                }
                Err(Code::InvalidReplicationFactor) => {
                    Err(format!("the cluster has fewer than {replication} brokers"))
                }
                Err(Code::TopicAuthorizationFailed) => {
                    Err("grant Create on it, or run `omnibox topics create` with a login that has that"
                        .into())
                }
                Err(code) => Err(code.to_string()),
            });
        }
    }

    /// Brokers learn of a topic a moment after the controller has created it.
    fn wait_until_known(&self) -> KafkaResult<()> {
        let began = Instant::now();
        while self.layout()?.partitions == 0 && began.elapsed() < DEADLINE {
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    fn create_with(&self, wanted: &Topic, replication: i32) -> KafkaResult<Result<(), Code>> {
        let cleanup = match (wanted.compacted, wanted.retention_ms) {
            (false, _) => "delete",
            (true, None) => "compact",
            (true, Some(_)) => "compact,delete",
        };
        let retention = wanted.retention_ms.map(|age| age.to_string());
        let (partitions, replicas) = (wanted.partitions.unwrap_or(-1), TopicReplication::Fixed(replication));
        let mut topic = NewTopic::new(&self.topic, partitions, replicas)
            .set(CLEANUP, cleanup)
            .set(UNCLEAN_ELECTION, "false");
        topic.config.extend(retention.as_deref().map(|age| (RETENTION, age)));
        topic.config.extend((replication >= 3).then_some((MIN_IN_SYNC, "2")));
        let answers = wait(self.client.create_topics([&topic], &options()))?;
        if answers.iter().all(Result::is_ok) {
            tracing::info!(topic = self.topic, replication, "created a topic");
        }
        Ok(answers.into_iter().try_for_each(|answer| answer.map(drop).map_err(|(_, code)| code)))
    }
}

/// An answer that has been refused has no entries.
fn read_settings(found: &ConfigResource) -> Option<TopicSettings> {
    let value = |name| found.get(name)?.value.as_deref();
    let has_policy = |policy| Some(value(CLEANUP)?.split(',').any(|each| each.trim() == policy));
    Some(TopicSettings {
        retention_ms: if has_policy("delete")? { value(RETENTION)?.parse().ok()? } else { -1 },
        compacted: has_policy("compact")?,
        min_in_sync: value(MIN_IN_SYNC)?.parse().ok()?,
        unclean_election: value(UNCLEAN_ELECTION) == Some("true"),
    })
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(DEADLINE)).operation_timeout(Some(DEADLINE / 2))
}

/// The request's timeout ends it.
fn wait<T>(answer: impl Future<Output = T>) -> T {
    let mut answer = std::pin::pin!(answer);
    loop {
        if let Poll::Ready(answer) = wait_a_little(&mut answer) {
            return answer;
        }
    }
}
