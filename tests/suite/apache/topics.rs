//! Declared topics, and those that nobody has declared.

use std::time::Duration;

use omnibox::{
    Draft, Topic,
    admin::{MessageState::Waiting, Severity},
};
use serde_json::{Value, json};

use super::{World, world};
use crate::{
    faults::Service,
    programs::{
        ledger::Ledger,
        process::{Process, omnibox},
    },
    support::{Broker, Running, eventually},
};

impl World {
    /// What `doctor` says of topics.
    pub(super) async fn findings(&self) -> Vec<(Severity, String)> {
        let findings = self.admin.doctor(None, Some(self.broker.kafka().into())).await.unwrap().into_iter();
        findings
            .filter(|found| found.problem.contains("topic"))
            .map(|found| (found.severity, found.problem))
            .collect()
    }

    async fn differences(&self) -> Vec<String> {
        let findings = self.findings().await.into_iter();
        findings.filter_map(|(_, problem)| Some(problem.split_once("declaration: ")?.1.into())).collect()
    }
}

/// The broker has `auto.create.topics.enable`, as by default.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_mistyped_topic_is_waited_for_and_not_created() {
    let world = world(1).await;
    world.publish([Draft::json("setps", "t", 1, &1).unwrap()]).await;
    let _relay = Service { group: None, ..Service::with_defaults(&world) }.start();
    world.until_retried().await;
    let waiting = world.unsent().await.remove(0);
    assert!(waiting.state == Waiting && waiting.error.unwrap().contains("Unknown topic"));
    let missing = "topic \"setps\" is missing or forbidden on the broker, and events are published to it";
    assert!(world.findings().await.contains(&(Severity::Error, missing.into())));
    assert_eq!(world.broker.leaders("setps"), [0; 0]);

    world.broker.create_topic("setps", 1).await;
    world.broker.read("setps", |seen| seen.len() == 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn replicas_create_their_topics_and_the_doctor_finds_what_differs() {
    let (world, week) = (world(4).await, Duration::from_hours(7 * 24));
    let topics = [
        Topic::new("steps").partitions(4).retention(Duration::MAX),
        Topic::new("orders").partitions(3).retention(4 * week),
        Topic::new("prices").compacted(),
        Topic::new("stock").compacted().retention(week).replication(1),
    ];
    let start =
        || Running::start(topics.iter().cloned().fold(world.builder().relay(), omnibox::Builder::topic));
    let _replicas = tokio::join!(start(), start());
    let created = async || {
        world.admin.actions(99).await.unwrap().iter().filter(|done| done.kind == "create topic").count()
    };
    eventually!(created().await == 3 && world.broker.leaders("stock").len() == 1);
    assert_eq!(world.broker.leaders("orders").len(), 3);
    assert_eq!(world.differences().await, [""; 0]);
    let risks = world.findings().await;
    assert!(
        risks.len() == 4
            && risks
                .iter()
                .all(|(severity, risk)| *severity == Severity::Warning && risk.contains("one replica"))
    );

    world
        .admin
        .declare_topic(&Topic::new("orders").partitions(6).replication(3).retention(week).compacted())
        .await
        .unwrap();
    assert_eq!(world.admin.create_topics(world.broker.kafka()).await.unwrap(), []);
    assert_eq!(
        world.differences().await,
        [
            "partitions 3 on the broker, and 6 declared",
            "replication 1 on the broker, and 3 declared",
            "retention 28days on the broker, and 7days declared",
            "compaction off on the broker, and on declared",
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn a_single_cycle_creates_its_topics() {
    let world = world(1).await;
    let mut service = world.builder().relay().topic(Topic::new("orders")).build().await.unwrap();
    assert!(service.run_once().await.unwrap().complete);
    eventually!(world.broker.leaders("orders").len() == 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn the_command_declares_and_creates_topics() {
    let world = world(1).await;
    let run = async |arguments: &str| {
        let mut command = omnibox(&world.database.url, &format!("topics {arguments}"));
        command
            .env("KAFKA_BROKERS", &world.broker.servers)
            .env("OMNIBOX_KAFKA_TOPIC_PREFIX", &world.broker.prefix);
        Process::run(&mut command).await
    };
    run("declare too-many --replication 2").await.success();
    run("declare orders --partitions 2 --retention forever").await.success();
    assert_eq!(run("").await.stdout, "orders: partitions 2, retention forever\ntoo-many: replication 2\n");
    let refused = run("create").await;
    assert!(
        refused.code == Some(1)
            && refused.stderr.contains("\"too-many\" cannot be created: the cluster has fewer than 2")
    );
    eventually!(world.broker.leaders("orders").len() == 2);

    run("forget too-many").await.success();
    assert_eq!((run("forget too-many").await.code, run("declare a/b").await.code), (Some(5), Some(2)));
    let again: Value = serde_json::from_str(&run("create --json").await.success().stdout).unwrap();
    assert_eq!(again, json!({"created": []}));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka"]
async fn the_ledgers_demo_needs_no_topics_beforehand() {
    let ledger = Ledger::on(Broker::apache()).await;
    ledger.broker.delete_topic("payments").await;
    ledger.broker.delete_topic("ledger").await;
    let ended = Process::run(ledger.command().arg("--demo")).await.success();
    assert_eq!(
        ended.stdout,
        "booked 900 USD on savings\nbooked 250 EUR on savings\nbooked 4000 EUR on travel\n"
    );
    super::assert_clients_warn_of_nothing(&ended.stderr);
}
