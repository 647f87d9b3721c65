//! Three brokers, of which some fail. The tests take turns.

use omnibox::{Topic, admin::Severity};
use rdkafka::admin::TopicReplication::{Fixed, Variable};
use tokio::sync::{Mutex, MutexGuard};

use super::{World, world};
use crate::{
    faults::{Service, Traffic},
    support::{Broker, Tap, eventually, step},
};

const NODES: [i32; 3] = [1, 2, 3];

/// With every node running, whatever the last test has left.
async fn turn(partitions: i32) -> (World, MutexGuard<'static, ()>) {
    static CLUSTER: Mutex<()> = Mutex::const_new(());
    let (turn, broker) = (CLUSTER.lock().await, Broker::apache());
    assert_eq!(broker.nodes(), 3, "run this under `scripts/with-kafka --nodes 3`");
    for node in NODES {
        broker.node("thaw", node);
        broker.node("start", node);
    }
    (world(partitions).await, turn)
}

impl World {
    async fn bring_back(&self, node: i32) {
        self.broker.node("start", node);
        eventually!(self.broker.in_sync("steps") == 3);
    }

    /// Runs two replicas of a service with the default settings, and writers, through these faults.
    async fn endure(&self, protocol: &str, faults: impl AsyncFnOnce()) {
        let service = Service::with_defaults(self).set("group.protocol", protocol);
        let (_replicas, traffic) = ([service.start(), service.start()], Traffic::steady(&self.database.url));
        self.progress(100).await;
        faults().await;
        traffic.stop().await;
        self.check_at_rest().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka --nodes 3"]
async fn a_leader_is_killed_and_then_each_node_is_restarted() {
    let (world, _turn) = turn(6).await;
    let faults = async || {
        let leader = world.broker.leaders("steps")[0];
        for (action, node) in [("kill", leader)].into_iter().chain(NODES.map(|node| ("stop", node))) {
            world.broker.node(action, node);
            eventually!(!world.broker.leaders("steps").contains(&node));
            world.progress(100).await;
            world.bring_back(node).await;
        }
    };
    world.endure("classic", faults).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka --nodes 3"]
async fn the_groups_coordinator_moves_in_either_protocol() {
    for protocol in ["classic", "consumer"] {
        let (world, _turn) = turn(6).await;
        let faults = async || {
            let coordinator = world.broker.coordinator(&world.group);
            world.broker.node("kill", coordinator);
            eventually!(![coordinator, -1].contains(&world.broker.coordinator(&world.group)));
            world.progress(100).await;
        };
        world.endure(protocol, faults).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka --nodes 3"]
async fn too_few_replicas_in_sync_spend_no_attempts() {
    let (world, _turn) = turn(2).await;
    let _service = Service::of(&world).start();
    let traffic = Traffic::steady(&world.database.url);
    world.progress(100).await;
    world.broker.node("stop", 2);
    world.broker.node("stop", 3);
    eventually!(world.broker.in_sync("steps") == 1);
    traffic.stop().await;
    world.write([step("late", 1), step("late", 2)]).await;
    world.until_retried().await;
    assert!(world.unsent().await.iter().all(|event| event.attempts == 0));
    assert!(!world.effects().await.contains_key("late"));
    world.broker.node("start", 2);
    world.check_at_rest().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka --nodes 3"]
async fn a_busy_keys_batches_keep_their_order_while_its_leader_freezes_and_dies() {
    let (world, _turn) = turn(1).await;
    let (_relay, tap) =
        (Service { group: None, ..Service::with_defaults(&world) }.start(), Tap::on(&world.broker));
    let mut written = 0;
    for (strike, mend) in [("freeze", "thaw"), ("kill", "start")] {
        // The fault strikes in the middle of these, once they leave in batches.
        let before = world.broker.batches("steps").len();
        world.write((written..written + 30_000).map(|n| step("busy", n))).await;
        let leader = world.broker.leaders("steps")[0];
        eventually!(world.broker.batches("steps").iter().skip(before).any(|records| *records > 100));
        world.broker.node(strike, leader);
        written += 30_000;
        assert!((tap.distinct() as i64) < written, "the fault came too late");
        eventually!(tap.distinct() as i64 == written);
        world.broker.node(mend, leader);
        eventually!(world.broker.in_sync("steps") == 3);
    }
    world.verdict(Some(&tap), false).await.sound();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka --nodes 3"]
async fn records_that_follow_an_unclean_election_are_handled_by_a_group_that_was_stopped() {
    let (mut world, _turn) = turn(1).await;
    world.broker.delete_topic("steps").await;
    world
        .broker
        .create_topic_with(
            "steps",
            1,
            Variable(&[&[1, 2]]),
            &[("min.insync.replicas", "1"), ("unclean.leader.election.enable", "true")],
        )
        .await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    world.feed(0..50).await;
    world.broker.node("stop", 2);
    world.feed(50..100).await;
    world.check_effects().await;
    service.stop().await;

    world.broker.node("stop", 1);
    world.broker.node("start", 2);
    eventually!(world.broker.leaders("steps") == [2]);
    world.broker.reconnect();
    world.feed(100..200).await;
    assert_eq!(world.broker.batches("steps").iter().sum::<u32>(), 150, "the broker has lost 50");
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    world.check_effects().await;
    assert_eq!(service.stats.duplicates(), 0, "it goes back no further than it must");
}

/// librdkafka takes the new topic's leader for outdated, since the old one's epoch was higher.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka --nodes 3"]
async fn a_service_follows_a_topic_that_is_created_again_on_another_node() {
    let (world, _turn) = turn(1).await;
    let old = world.broker.leaders("steps")[0];
    world.broker.node("stop", old);
    let service = Service::of(&world).set("session.timeout.ms", "45000").start();
    world.write([step("a", 1)]).await;
    world.check_effects().await;

    service.send(rustix::process::Signal::STOP);
    let other = 6 - old - world.broker.leaders("steps")[0];
    world.broker.delete_topic("steps").await;
    world.broker.create_topic_with("steps", 1, Variable(&[&[other]]), &[]).await;
    service.send(rustix::process::Signal::CONT);
    world.write([step("a", 2), step("a", 3)]).await;
    world.check_effects().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka: run scripts/check-kafka --nodes 3"]
async fn the_doctor_names_each_setting_that_can_lose_a_record_and_a_declared_topic_has_none() {
    let (world, _turn) = turn(1).await;
    world.broker.create_topic_with("a", 1, Fixed(1), &[]).await;
    world.broker.create_topic_with("b", 1, Fixed(3), &[]).await;
    let unclean = [("min.insync.replicas", "2"), ("unclean.leader.election.enable", "true")];
    world.broker.create_topic_with("c", 1, Fixed(3), &unclean).await;
    for name in ["a", "b", "c", "safe"] {
        world.admin.declare_topic(&Topic::new(name)).await.unwrap();
    }
    assert_eq!(world.admin.create_topics(world.broker.kafka()).await.unwrap(), [Topic::new("safe")]);
    let expected = [
        "topic \"a\" has one replica",
        "topic \"b\" has min.insync.replicas=1",
        "topic \"c\" allows unclean elections",
    ];
    let found = async || {
        let findings = world.findings().await.into_iter();
        Vec::from_iter(
            findings.map(|(severity, problem)| (severity, problem.split(':').next().unwrap().to_owned())),
        )
    };
    // Each broker learns of a new topic in its own time.
    eventually!(found().await == expected.map(|problem| (Severity::Error, problem.to_owned())));
    assert_eq!(world.broker.in_sync("safe"), 3);
}
