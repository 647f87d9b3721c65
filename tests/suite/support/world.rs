//! One test's surroundings: topic `steps`, whose handler writes each step to table `effects`.

use std::{collections::BTreeMap, time::Duration};

use omnibox::{
    Admin, Builder, Event, Group, HandlerResult, Handlers, IntoDraft, Omnibox, On, Outbox, Retry,
    admin::{MessageState, Queue, StoredMessage},
    observe::Stats,
};
use sqlx::Pool;
use tokio::{sync::oneshot, task::JoinHandle};

use super::{Broker, Seen, Step, TestDatabase, TestDriver, keyed};

pub(crate) fn quick_retry(attempts: u32) -> Retry {
    Retry::attempts(attempts).delays(Duration::from_millis(10), Duration::from_millis(50))
}

pub(crate) struct World<DB: TestDriver> {
    pub pool: Pool<DB>,
    pub admin: Admin,
    pub broker: Broker,
    pub group: String,
    pub database: TestDatabase<DB>,
}

impl<DB: TestDriver> World<DB> {
    pub(crate) async fn new() -> Self {
        Self::on(Broker::new(), 4).await
    }

    pub(crate) async fn mocked() -> Self {
        Self::on(Broker::mocked(), 4).await
    }

    pub(crate) async fn on(broker: Broker, partitions: i32) -> Self {
        Self::with(TestDatabase::new().await, broker, partitions).await
    }

    /// With no partitions, the test creates the topic.
    pub(crate) async fn with(database: TestDatabase<DB>, broker: Broker, partitions: i32) -> Self {
        let filter = tracing_subscriber::EnvFilter::from_default_env();
        let _ = tracing_subscriber::fmt().with_env_filter(filter).with_test_writer().try_init();
        let (pool, group) = (database.pool.clone(), format!("{}group", broker.prefix));
        let world = Self { admin: Admin::new(pool.clone()), pool, broker, group, database };
        world.admin.migrate().await.unwrap();
        for table in ["committed", "effects"] {
            let columns = format!("id {} PRIMARY KEY, key text, n bigint", DB::SERIAL);
            world.execute(format!("CREATE TABLE {table} ({columns})")).await;
        }
        if partitions > 0 {
            world.broker.create_topic("steps", partitions).await;
        }
        world
    }

    /// Runs SQL in which `omnibox.` stands before our tables.
    pub(crate) async fn execute(&self, sql: impl AsRef<str>) {
        let sql = sql.as_ref().replace("omnibox.", DB::PREFIX);
        DB::execute(&mut *self.pool.acquire().await.unwrap(), sql).await.unwrap();
    }

    /// The one number that `SELECT {sql}` gives.
    pub(crate) async fn number(&self, sql: &str) -> i64 {
        let sql = format!("SELECT '', CAST((SELECT {}) AS bigint)", sql.replace("omnibox.", DB::PREFIX));
        DB::pairs(&self.pool, sql).await[0].1
    }

    pub(crate) async fn count(&self, table: &str) -> i64 {
        self.number(&format!("count(*) FROM {table}")).await
    }

    pub(crate) async fn effects(&self) -> BTreeMap<String, Vec<i64>> {
        keyed(Step::all_in(&self.pool, "effects").await)
    }

    pub(crate) async fn publish(&self, events: impl IntoIterator<Item: IntoDraft>) {
        let mut tx = self.pool.begin().await.unwrap();
        Outbox::new().publish_all(&mut tx, events).await.unwrap();
        tx.commit().await.unwrap();
    }

    pub(crate) async fn produce(&self, steps: impl IntoIterator<Item = Step>) {
        self.broker.produce("steps", steps.into_iter().map(|step| step.raw())).await;
    }

    /// The first delivery of each of `count` steps on the broker, by key.
    pub(crate) fn delivered(&self, count: usize) -> BTreeMap<String, Vec<i64>> {
        let firsts = |seen: &[Seen]| {
            let mut known = std::collections::HashSet::new();
            seen.iter()
                .map(Step::of)
                .filter(|step| known.insert((step.key.clone(), step.n)))
                .collect::<Vec<_>>()
        };
        keyed(firsts(&self.broker.read("steps", |seen| seen.len() >= count && firsts(seen).len() >= count)))
    }

    pub(crate) async fn stored(&self) -> Vec<StoredMessage> {
        self.admin.messages(Queue::group(&self.group), 10_000).await.unwrap()
    }

    pub(crate) async fn unsent(&self) -> Vec<StoredMessage> {
        self.admin.messages(Queue::relay("default"), 10_000).await.unwrap()
    }

    /// Whether there was such a message.
    pub(crate) async fn retry(&self, id: i64) -> bool {
        self.admin.retry(id).await.unwrap() == 1
    }

    pub(crate) async fn discard(&self, id: i64) -> bool {
        self.admin.discard(id).await.unwrap() == 1
    }

    pub(crate) async fn states(&self) -> Vec<MessageState> {
        self.stored().await.iter().map(|message| message.state).collect()
    }

    /// Makes it so many days later for marks.
    pub(crate) async fn age_marks(&self, days: i64) {
        let age = days * 86_400_000;
        self.execute(format!(
            "UPDATE omnibox.marks SET marked_at = marked_at - {age}; UPDATE omnibox.checkpoints SET at = at - {age}"
        ))
        .await;
    }

    /// Waits until the relay's leader has renewed its lease this often.
    pub(crate) async fn renewals(&self, count: usize) {
        for _ in 0..count {
            self.execute("UPDATE omnibox.relays SET lease_until = NULL").await;
            super::eventually!(self.count("omnibox.relays WHERE lease_until IS NOT NULL").await == 1);
        }
    }

    pub(crate) fn builder(&self) -> Builder<DB> {
        self.builder_on(self.pool.clone())
    }

    pub(crate) fn builder_on(&self, pool: Pool<DB>) -> Builder<DB> {
        Omnibox::builder(pool, self.broker.kafka()).lease(Duration::from_secs(3))
    }

    /// The group, with three quick attempts.
    pub(crate) fn settings(&self) -> Group {
        Group::new(&self.group).retry(quick_retry(3))
    }

    /// Applies each step, and then ends as `outcome` says.
    pub(crate) fn handlers(
        &self,
        outcome: impl Fn(&Event<Step>) -> HandlerResult + Clone + Send + Sync + 'static,
    ) -> Handlers<(), DB> {
        Handlers::new().handle_in_transaction(On::<Step>::event("steps"), move |step, tx, _| {
            let outcome = outcome.clone();
            Box::pin(async move {
                step.apply(tx).await?;
                outcome(&step)
            })
        })
    }

    pub(crate) async fn relay(&self) -> Running {
        Running::start(self.builder().relay()).await
    }

    pub(crate) async fn consume(&self, handlers: Handlers<(), DB>) -> Running {
        Running::start(self.builder().consume(self.settings(), handlers, ())).await
    }
}

/// A service in the background. Dropping it is a crash.
pub(crate) struct Running {
    pub stats: Stats,
    pub health: omnibox::observe::Health,
    stop: Option<oneshot::Sender<oneshot::Sender<()>>>,
    task: JoinHandle<omnibox::Result<()>>,
}

impl Running {
    pub(crate) async fn start<DB: TestDriver>(builder: Builder<DB>) -> Self {
        let (service, (stop, stopped)) = (builder.build().await.unwrap(), oneshot::channel());
        Self {
            stats: service.stats(),
            health: service.health(),
            stop: Some(stop),
            task: tokio::spawn(service.run_until(stopped)),
        }
    }

    /// Returns once the service has taken the signal.
    pub(crate) async fn stopping(&mut self) {
        let (signal, dropped) = oneshot::channel();
        let _ = self.stop.take().unwrap().send(signal);
        let _ = dropped.await;
    }

    pub(crate) async fn stop(mut self) {
        self.stopping().await;
        self.ended().await.unwrap();
    }

    pub(crate) async fn ended(mut self) -> omnibox::Result<()> {
        tokio::time::timeout(super::PATIENCE, &mut self.task).await.unwrap().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}
