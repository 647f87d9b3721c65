//! Waiting for a broker to give up on a consumer that was killed.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use rdkafka::{
    ClientConfig, ClientContext,
    consumer::{BaseConsumer, Consumer as _, ConsumerContext, Rebalance},
};

use crate::support::{Broker, eventually};

#[derive(Default)]
struct Admitted(AtomicBool);

impl ClientContext for Admitted {}

impl ConsumerContext for Admitted {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.0.fetch_or(matches!(rebalance, Rebalance::Assign(_)), SeqCst);
    }
}

/// Joins the group, which succeeds only once the dead member is out, and leaves without committing.
///
/// Tansu 0.6 needs this: a member that is joining when the leader's session expires gets no partitions, ever.
pub(super) async fn wait_until_vacant(broker: &Broker, group: &str, topic: &str) {
    let consumer: BaseConsumer<Admitted> = ClientConfig::new()
        .set("bootstrap.servers", &broker.servers)
        .set("group.id", group)
        .set("enable.auto.commit", "false")
        .set("session.timeout.ms", "10000")
        .create_with_context(Admitted::default())
        .unwrap();
    consumer.subscribe(&[topic]).unwrap();
    eventually!({
        consumer.poll(Duration::from_millis(50));
        consumer.context().0.load(SeqCst)
    });
}
