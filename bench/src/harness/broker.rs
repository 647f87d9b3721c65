//! A broker for one run.

use std::time::Duration;

use anyhow::{Result, ensure};
use rdkafka::{
    ClientConfig,
    mocking::MockCluster,
    producer::{BaseProducer, DefaultProducerContext, Producer},
};

use crate::workload::TOPIC;

/// librdkafka's mock cluster, with one empty topic.
pub(crate) struct Broker {
    cluster: MockCluster<'static, DefaultProducerContext>,
    partitions: i32,
}

impl Broker {
    pub(crate) fn start(partitions: i32) -> Result<Self> {
        let cluster = MockCluster::new(1)?;
        cluster.create_topic(TOPIC, partitions, 1)?;
        Ok(Self { cluster, partitions })
    }

    pub(crate) fn address(&self) -> String {
        self.cluster.bootstrap_servers()
    }

    /// Fails unless the broker has taken exactly this many records. Returns how many it has dropped since.
    pub(crate) fn check_received(&self, expected: u64) -> Result<u64> {
        let asker: BaseProducer = ClientConfig::new().set("bootstrap.servers", self.address()).create()?;
        let (mut dropped, mut received) = (0, 0);
        for partition in 0..self.partitions {
            let (start, end) = asker.client().fetch_watermarks(TOPIC, partition, Duration::from_secs(10))?;
            dropped += start.unsigned_abs();
            received += end.unsigned_abs();
        }
        ensure!(received == expected, "the broker received {received} records, not {expected}");
        Ok(dropped)
    }
}
