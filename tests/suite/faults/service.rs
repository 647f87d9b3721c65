//! A service in a process of its own: this test binary, started again.

use std::{collections::BTreeMap, env, process::Command, time::Duration};

use omnibox::{Draft, Event, Group, HandlerResult, Handlers, Kafka, Omnibox, On, Outbox, Transport};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use sqlx::{Postgres, Sqlite, pool::PoolOptions};

use super::{World, downstream::ECHOES, steps};
use crate::{
    programs::process::Process,
    support::{Step, TestDriver, quick_retry},
};

const SETTINGS: &str = "OMNIBOX_TEST_SERVICE";
/// What a handler logs that [`Service::stuck_on`] has stopped.
pub(crate) const STUCK: &str = "a handler is stuck";

/// A few steps fail at first, so that there are always some stored, with others behind them.
fn fail_a_few(step: &Event<Step>) -> HandlerResult {
    if step.n % 499 == 7 && step.attempt() == 1 { Err("not this time".into()) } else { Ok(()) }
}

fn echo(step: &Event<Step>) -> omnibox::Result<Draft> {
    Ok(Draft::json(ECHOES, "step", 1, &**step)?.key(&step.key).caused_by(step))
}

fn batch_handlers<DB: TestDriver>(echoes: bool) -> Handlers<Option<i64>, DB> {
    Handlers::new().handle_batch(On::<Step>::event("steps"), move |steps, tx, _| {
        Box::pin(async move {
            steps.iter().try_for_each(fail_a_few)?;
            if echoes {
                Outbox::new().publish_all(tx, steps.iter().map(echo).collect::<Result<Vec<_>, _>>()?).await?;
            }
            let steps = Vec::from_iter(steps.into_iter().map(Event::into_payload));
            Ok(Step::insert_all::<DB>(tx, "effects", &steps).await?)
        })
    })
}

/// Applies each step in a transaction of its own.
pub(crate) fn handlers<DB: TestDriver>() -> Handlers<Option<i64>, DB> {
    single_handlers(false)
}

fn single_handlers<DB: TestDriver>(echoes: bool) -> Handlers<Option<i64>, DB> {
    Handlers::new().handle_in_transaction(On::<Step>::event("steps"), move |step, tx, context| {
        Box::pin(async move {
            fail_a_few(&step)?;
            step.apply(tx).await?;
            if echoes {
                Outbox::new().publish(tx, echo(&step)?).await?;
            }
            if context.state == Some(step.n) {
                tracing::warn!("{STUCK}");
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
            Ok(())
        })
    })
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Service {
    pub database: String,
    pub connections: u32,
    /// `None` for `Transport::local()`.
    pub brokers: Option<String>,
    pub prefix: String,
    pub kafka: BTreeMap<String, String>,
    pub relay: bool,
    pub group: Option<String>,
    pub in_batches: bool,
    /// Its handlers publish each step again, for a [`Downstream`](super::downstream::Downstream).
    pub echoes: bool,
    /// The handler of this step waits a while in its transaction.
    pub stuck_on: Option<i64>,
    pub lease: Option<Duration>,
    pub handler_timeout: Option<Duration>,
    pub shutdown_timeout: Option<Duration>,
}

impl Service {
    /// A relay and a group, with the default settings.
    pub(crate) fn with_defaults<DB: TestDriver>(world: &crate::support::World<DB>) -> Self {
        Self {
            database: world.database.url.clone(),
            connections: 10,
            brokers: Some(world.broker.servers.clone()),
            prefix: world.broker.prefix.clone(),
            kafka: BTreeMap::new(),
            relay: true,
            group: Some(world.group.clone()),
            in_batches: false,
            echoes: false,
            stuck_on: None,
            lease: None,
            handler_timeout: None,
            shutdown_timeout: None,
        }
    }

    /// The same, but quick to give up on others.
    pub(crate) fn of<DB: TestDriver>(world: &crate::support::World<DB>) -> Self {
        let (lease, handler_timeout) = (Some(Duration::from_secs(2)), Some(Duration::from_secs(4)));
        Self { lease, handler_timeout, ..Self::with_defaults(world) }
            // Kafka allows no less than 6 s.
            .set("session.timeout.ms", if world.broker.is_mock() { "4000" } else { "6000" })
            .set("heartbeat.interval.ms", "300")
            .set("message.timeout.ms", "2000")
            .set("fetch.wait.max.ms", "50")
            .set("reconnect.backoff.max.ms", "200")
    }

    pub(crate) fn set(mut self, property: &str, value: &str) -> Self {
        self.kafka.insert(property.into(), value.into());
        self
    }

    pub(crate) fn on(&self, database: &str) -> Self {
        Self { database: database.into(), ..self.clone() }
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "faults::service::a_service_process_runs_until_sigterm", "--nocapture"]);
        command.env(SETTINGS, serde_json::to_string(self).unwrap());
        command
    }

    pub(crate) fn start(&self) -> Process {
        Process::start(&mut self.command())
    }

    /// Returns once it is past its start, for which it needs the database.
    pub(crate) async fn started(&self) -> Process {
        let mut process = self.start();
        process.logs("joining the consumer group").await;
        process
    }

    async fn run<DB: TestDriver>(self) -> omnibox::Result<()> {
        let stop = omnibox::shutdown_signal().unwrap();
        // Not RUST_LOG: the tests wait for what it logs.
        let filter = "warn,omnibox=info";
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_ansi(false)
            .with_writer(std::io::stderr)
            .init();
        let transport = self.brokers.map_or_else(Transport::local, |brokers| {
            self.kafka
                .iter()
                .fold(Kafka::new(brokers).topic_prefix(&self.prefix), |kafka, (name, value)| {
                    kafka.set(name, value)
                })
                .into()
        });
        let pool = DB::pool(&self.database, PoolOptions::new().max_connections(self.connections));
        let mut builder = Omnibox::builder(pool, transport);
        if self.relay {
            builder = builder.relay();
        }
        if let Some(name) = self.group {
            let group = Group::new(name).retry(quick_retry(20));
            builder = builder.consume(
                self.handler_timeout.into_iter().fold(group, Group::timeout),
                if self.in_batches { batch_handlers(self.echoes) } else { single_handlers(self.echoes) },
                self.stuck_on,
            );
        }
        builder = self.lease.into_iter().fold(builder, omnibox::Builder::lease);
        builder = self.shutdown_timeout.into_iter().fold(builder, omnibox::Builder::shutdown_timeout);
        builder.build().await?.run_until(stop).await
    }
}

/// However the test ends, Ctrl-C or a crash included.
fn end_with_the_test() {
    let test = std::os::unix::process::parent_id();
    std::thread::spawn(move || {
        while std::os::unix::process::parent_id() == test {
            std::thread::sleep(Duration::from_secs(1));
        }
        std::process::exit(1);
    });
}

/// Every service's process starts as this test, and takes the first branch.
#[tokio::test(flavor = "multi_thread")]
async fn a_service_process_runs_until_sigterm() {
    if let Ok(settings) = env::var(SETTINGS) {
        end_with_the_test();
        let service: Service = serde_json::from_str(&settings).unwrap();
        let sqlite = service.database.starts_with("sqlite");
        return if sqlite { service.run::<Sqlite>().await } else { service.run::<Postgres>().await }.unwrap();
    }
    let world = World::mocked().await;
    // Half of a thread's default stack is enough, even unoptimised.
    let service = Process::start(Service::of(&world).command().env("RUST_MIN_STACK", "1048576"));
    world.write(steps(0..100)).await;
    world.check_at_rest().await;
    service.signal(Signal::TERM).await.success();
}
