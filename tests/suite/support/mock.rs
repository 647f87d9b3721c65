//! librdkafka's mock cluster, of one broker.
#![allow(unsafe_code)]

use rdkafka::{
    ClientConfig, bindings,
    error::KafkaResult,
    mocking::MockCluster,
    producer::{BaseProducer, DefaultProducerContext, Producer as _},
};

/// It lives as long as this client.
pub(super) struct Cluster(BaseProducer);

impl Cluster {
    pub(super) fn start() -> Self {
        let owner: BaseProducer = ClientConfig::new().set("test.mock.num.brokers", "1").create().unwrap();
        // SAFETY: the client has a cluster, which has no group yet that could read the setting.
        unsafe {
            let cluster = bindings::rd_kafka_handle_mock_cluster(owner.client().native_ptr());
            // By default a group's first member waits 3 s.
            bindings::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 200);
        }
        Self(owner)
    }

    pub(super) fn control(&self) -> Mock<'_> {
        Mock(self.0.client().mock_cluster().unwrap())
    }
}

pub(crate) struct Mock<'a>(MockCluster<'a, DefaultProducerContext>);

impl Mock<'_> {
    /// It binds its port anew, which fails while a process that is being started has the old socket.
    pub(crate) fn broker_down(&self, broker: i32) -> KafkaResult<()> {
        let _alone = super::child::STARTING.write();
        self.0.broker_down(broker)
    }
}

impl<'a> std::ops::Deref for Mock<'a> {
    type Target = MockCluster<'a, DefaultProducerContext>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
