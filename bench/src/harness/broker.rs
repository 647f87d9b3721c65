//! A broker for one run.

use std::time::Duration;

use anyhow::{Result, ensure};
use rdkafka::{
    ClientConfig, bindings,
    mocking::MockCluster,
    producer::{BaseProducer, DefaultProducerContext, Producer},
};

use crate::workload::TOPIC;

/// librdkafka's mock cluster, with one empty topic.
pub(crate) struct Broker {
    /// Only a cluster that a client owns can be reached through librdkafka's own functions.
    owner: BaseProducer,
    partitions: i32,
}

impl Broker {
    pub(crate) fn start(partitions: i32, round_trip: Duration) -> Result<Self> {
        let broker =
            Self { owner: ClientConfig::new().set("test.mock.num.brokers", "1").create()?, partitions };
        broker.cluster().create_topic(TOPIC, partitions, 1)?;
        broker.cluster().broker_round_trip_time(1, round_trip)?;
        broker.admit_groups_at_once();
        Ok(broker)
    }

    fn cluster(&self) -> MockCluster<'_, DefaultProducerContext> {
        self.owner.client().mock_cluster().expect("the client was made with a cluster")
    }

    /// Otherwise each run with a group would wait three seconds for more members.
    #[expect(unsafe_code, reason = "rdkafka does not wrap this setting")]
    fn admit_groups_at_once(&self) {
        // SAFETY: The client is alive, and so is the cluster that it was made with.
        unsafe {
            let cluster = bindings::rd_kafka_handle_mock_cluster(self.owner.client().native_ptr());
            bindings::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0);
        }
    }

    /// Its first `leaderless` partitions take nothing.
    pub(crate) fn add_topic(&self, topic: &str, leaderless: i32) -> Result<()> {
        self.cluster().create_topic(topic, self.partitions, 1)?;
        Ok((0..leaderless)
            .try_for_each(|partition| self.cluster().partition_leader(topic, partition, None))?)
    }

    pub(crate) fn address(&self) -> String {
        self.cluster().bootstrap_servers()
    }

    /// Fails unless the broker has taken exactly this many records. Returns how many it has dropped since.
    pub(crate) fn check_received(&self, expected: u64) -> Result<u64> {
        self.cluster().broker_round_trip_time(1, Duration::ZERO)?;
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

    /// Fails unless a consumer can still read exactly this many records.
    pub(crate) fn check_holds(&self, expected: u64) -> Result<()> {
        let dropped = self.check_received(expected)?;
        ensure!(
            dropped == 0,
            "the mock broker keeps 5 MiB a partition: lower --messages, or raise --partitions"
        );
        Ok(())
    }
}
