//! The events of one run, and the conditions that they meet.

use std::time::Duration;

use anyhow::Result;
use omnibox::{Draft, EventSchema, Kafka, Outbox, transport::kafka::Format};
use sqlx::Pool;
use uuid::Uuid;

use crate::{
    harness::Broker,
    workload::{Order, TOPIC, Workload},
};

#[derive(Clone)]
pub(crate) struct Case {
    pub workload: Workload,
    pub count: u64,
    /// Event types that the published events take in turn.
    pub types: u32,
    pub format: Format,
    /// The round trips that are added.
    pub to_broker: Duration,
    pub to_database: Duration,
    /// For how long omnibox may run before it is cut short.
    pub limit: Option<Duration>,
}

impl Case {
    pub(crate) fn new(workload: Workload, count: u64) -> Self {
        let (to_broker, to_database) = Default::default();
        Self { workload, count, types: 1, format: Format::Bare, to_broker, to_database, limit: None }
    }

    /// A copy with a change.
    pub(crate) fn but(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut case = self.clone();
        change(&mut case);
        case
    }

    pub(crate) fn with_keys(&self, keys: u32) -> Self {
        self.but(|case| case.workload.keys = keys)
    }

    /// Payloads over a kilobyte come in fewer events, so that the backlog stays as large as it is at that size.
    pub(crate) fn with_payload(&self, bytes: u32) -> Self {
        let count = (self.count * 1000 / u64::from(bytes.max(1000))).max(16);
        self.but(|case| (case.workload.payload, case.count) = (bytes, count))
    }

    /// With the broker 5 ms away.
    pub(crate) fn with_distant_broker(&self) -> Self {
        self.but(|case| case.to_broker = Duration::from_millis(5))
    }

    pub(crate) fn orders(&self) -> Vec<Order> {
        self.workload.orders(self.count)
    }

    /// How many events make a statement of a few megabytes.
    pub(crate) fn per_statement(&self) -> usize {
        (4_usize << 20).div_ceil(self.workload.payload as usize)
    }

    pub(crate) fn event_type(&self, number: i64) -> String {
        match number % i64::from(self.types) {
            0 => Order::EVENT_TYPE.into(),
            other => format!("{}_{other}", Order::EVENT_TYPE),
        }
    }

    /// Puts the events in omnibox's log, and returns their ids.
    pub(crate) async fn publish<DB: omnibox::Database>(&self, pool: &Pool<DB>) -> Result<Vec<Uuid>> {
        let draft =
            |order: &Order| Ok(Draft::json(TOPIC, self.event_type(order.number), 1, order)?.key(&order.key));
        let (mut tx, mut ids) = (pool.begin().await?, Vec::new());
        for batch in self.orders().chunks(self.per_statement()) {
            let drafts = batch.iter().map(draft).collect::<Result<Vec<_>>>()?;
            ids.extend(
                Outbox::new().publish_all(&mut tx, drafts).await?.iter().map(|published| published.id),
            );
        }
        tx.commit().await?;
        Ok(ids)
    }

    pub(crate) fn broker(&self) -> Result<Broker> {
        Broker::start(self.workload.partitions, self.to_broker)
    }

    pub(crate) fn kafka(&self, brokers: String) -> Kafka {
        Kafka::new(brokers).format(self.format.clone())
    }
}
