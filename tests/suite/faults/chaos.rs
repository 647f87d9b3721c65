//! Random faults, one after another, under load. `scripts/chaos` runs it at full size, on three nodes of Apache Kafka.

use std::{
    collections::BTreeMap,
    env,
    io::Write as _,
    time::{Duration, Instant},
};

use rdkafka::types::{
    RDKafkaApiKey::{Fetch, Produce},
    RDKafkaRespErr::*,
};
use rustix::process::Signal;
use tokio::time::sleep;

use super::{
    World,
    broker::{FATAL, REFUSALS},
    cluster::{Cluster, Restore},
    downstream::Downstream,
    service::Service,
    traffic::Traffic,
};
use crate::{
    programs::process::Process,
    support::{Broker, Moment, PATIENCE, Proxy, Step, Tap, TestDatabase, eventually},
};

const REPLICAS: usize = 3;
const PARTITIONS: i32 = 12;
/// The mock cluster keeps 5 MiB of each partition, so the group may not fall further behind than a part of that.
const MOST_AT_ONCE: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Terminate,
    Freeze,
    LeaderFrozen,
    Restored,
    PartitionsAdded,
    DatabaseUnreachable,
    DatabaseSilent,
    CommitReplyLost,
    DatabaseRestart,
    DatabaseCrash,
    Failover,
    BrokerDown,
    BatchesRefused,
    ProducerFatal,
    TopicForbidden,
    PartitionLeaderless,
    NodeKilled,
    NodeRestarted,
    NodeFrozen,
    TooFewInSync,
}

/// Each is as likely as it is frequent here and in the broker's list.
const FAULTS: &[Fault] = {
    use Fault::*;
    &[
        Kill,
        Kill,
        Kill,
        Kill,
        Terminate,
        Freeze,
        LeaderFrozen,
        LeaderFrozen,
        Restored,
        Restored,
        DatabaseUnreachable,
        DatabaseSilent,
        CommitReplyLost,
        CommitReplyLost,
        DatabaseRestart,
        DatabaseCrash,
        Failover,
    ]
};
const MOCK_FAULTS: &[Fault] = {
    use Fault::*;
    &[BrokerDown, BatchesRefused, ProducerFatal, TopicForbidden, PartitionLeaderless]
};
const CLUSTER_FAULTS: &[Fault] = {
    use Fault::*;
    &[NodeKilled, NodeKilled, NodeRestarted, NodeFrozen, NodeFrozen, TooFewInSync, PartitionsAdded]
};

/// A service's process, and its own way to the database.
struct Replica {
    service: Service,
    process: Process,
    link: Proxy,
}

struct Run {
    world: World,
    replicas: Vec<Replica>,
    traffic: Traffic,
    tap: Tap,
    /// The writers' way to the database.
    address: Proxy,
    cluster: Cluster,
    random: fastrand::Rng,
}

impl Run {
    async fn start(seed: u64) -> Self {
        let cluster = Cluster::start().await;
        let address = Proxy::to(&cluster.create_database().await).await;
        let world = World::with(TestDatabase::at(&address.url), Broker::new(), 0).await;
        if world.broker.is_mock() {
            world.broker.create_topic("steps", PARTITIONS).await;
            // Later versions name a partition's new leader, and the mock cluster crashes if there is none.
            world.broker.mock().apiversion(Produce, Some(0), Some(9)).unwrap();
            world.broker.mock().apiversion(Fetch, Some(0), Some(11)).unwrap();
        } else {
            world.broker.create_compacted_topic("steps", PARTITIONS).await;
        }
        let mut replicas = Vec::new();
        for number in 0..REPLICAS {
            let link = Proxy::to(&cluster.database()).await;
            let mut service =
                Service { in_batches: number > 0, echoes: true, ..Service::of(&world) }.on(&link.url);
            if !world.broker.is_mock() {
                service.kafka.clear();
            }
            replicas.push(Replica { process: service.started().await, service, link });
        }
        let traffic = Traffic::on_demand(&address.url, seed, 100, Duration::from_millis(20));
        Self {
            tap: Tap::on(&world.broker),
            world,
            replicas,
            traffic,
            address,
            cluster,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Waits until about this many steps are applied. Counting them would be a load of its own.
    async fn reach(&self, steps: usize) -> bool {
        let (mut reached, mut since) = (0, Instant::now());
        while reached < steps && since.elapsed() < PATIENCE {
            sleep(Duration::from_millis(100)).await;
            let now = self.world.number("coalesce(max(id), 0) FROM effects").await as usize;
            if now != reached {
                (reached, since) = (now, Instant::now());
            }
        }
        reached >= steps
    }

    /// Lets these steps be written, and has the fault strike while they are on their way.
    async fn inflict(&mut self, fault: Fault, steps: usize) {
        // Drawn for every fault, so that the seed alone decides them.
        let (victim, partition) = (self.random.usize(..REPLICAS), self.random.i32(0..PARTITIONS));
        // Longer than a lease about half of the time, and sometimes than a session.
        let [delay, length] = [0..500, 200..5000].map(|range| Duration::from_millis(self.random.u64(range)));
        // What these strike may all be stored and sent one by one, which would take most of the run's time.
        let stops_all = matches!(fault, Fault::TopicForbidden | Fault::BrokerDown | Fault::TooFewInSync);
        let later = if stops_all { steps - steps / 20 } else { 0 };
        self.traffic.allow(steps - later);
        sleep(delay).await;
        let victim = if fault == Fault::LeaderFrozen { self.leader().await } else { victim };
        let (Replica { service, process, link }, broker) = (&mut self.replicas[victim], &self.world.broker);
        let (mock, node) = (|| broker.mock(), victim as i32 + 1);
        match fault {
            Fault::Kill | Fault::Terminate => {
                assert!(process.is_running(), "a service has ended by itself");
                process.send(if fault == Fault::Kill { Signal::KILL } else { Signal::TERM });
                std::mem::replace(process, service.started().await).ended().await;
            }
            Fault::Freeze | Fault::LeaderFrozen => {
                process.send(Signal::STOP);
                sleep(length + service.lease.filter(|_| fault == Fault::LeaderFrozen).unwrap_or_default())
                    .await;
                process.send(Signal::CONT);
            }
            Fault::Restored => self.restore(Restore::ALL[victim], length).await,
            Fault::PartitionsAdded => {
                let partitions = broker.leaders("steps").len() as i32 + node;
                broker.add_partitions("steps", partitions).await;
                self.tap.follow(partitions);
            }
            Fault::DatabaseUnreachable => {
                link.set_up(false);
                sleep(length).await;
                link.set_up(true);
            }
            Fault::DatabaseSilent => {
                link.fall_silent();
                sleep(length).await;
                link.reset();
            }
            Fault::CommitReplyLost => {
                // A handler's commit, which begins the next transaction too, and a writer's.
                link.cut_at(Moment::AfterCommit, "CLOSE omnibox_guard");
                self.address.cut_at(Moment::AfterCommit, super::statement::WRITE);
            }
            Fault::DatabaseRestart => {
                self.cluster.stop().await;
                self.cluster.start_again().await;
            }
            Fault::DatabaseCrash => {
                self.cluster.crash().await;
                self.cluster.start_again().await;
            }
            Fault::Failover => self.fail_over(length).await,
            Fault::BrokerDown => {
                mock().broker_down(1).unwrap();
                sleep(length).await;
                mock().broker_up(1).unwrap();
            }
            Fault::BatchesRefused => mock().request_errors(Produce, &REFUSALS),
            Fault::ProducerFatal => mock().request_errors(Produce, &[FATAL]),
            Fault::TopicForbidden => {
                mock().topic_error("steps", RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED).unwrap();
                // Clients ask for metadata only after an error.
                mock().request_errors(Produce, &[RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION]);
                sleep(length).await;
                mock().topic_error("steps", RD_KAFKA_RESP_ERR_NO_ERROR).unwrap();
            }
            Fault::PartitionLeaderless => {
                mock().partition_leader("steps", partition, None).unwrap();
                sleep(length).await;
                mock().partition_leader("steps", partition, Some(1)).unwrap();
            }
            Fault::NodeKilled => interrupt(broker, &[node], ["kill", "start"], length).await,
            Fault::NodeRestarted => interrupt(broker, &[node], ["stop", "start"], length).await,
            Fault::NodeFrozen => interrupt(broker, &[node], ["freeze", "thaw"], 2 * length).await,
            Fault::TooFewInSync => interrupt(broker, &[node, node % 3 + 1], ["kill", "start"], length).await,
        }
        self.traffic.allow(later);
    }

    async fn leader(&self) -> usize {
        let of = |each: &Replica| {
            format!(
                "omnibox.replicas JOIN omnibox.relays ON holder = id WHERE name LIKE '%:{}'",
                each.process.id()
            )
        };
        for replica in (0..REPLICAS).cycle().take(100 * REPLICAS) {
            if self.world.count(&of(&self.replicas[replica])).await > 0 {
                return replica;
            }
            sleep(Duration::from_millis(100)).await;
        }
        panic!("the relay has no leader");
    }

    /// The backup has every business transaction, and lacks what the relay and the handlers did next.
    async fn restore(&self, way: Restore, age: Duration) {
        self.traffic.written().await;
        self.cluster.dump().await;
        sleep(age).await;
        self.cluster.restore(way).await;
    }

    /// The replica has every business transaction, since none could bring a lost one back. It lacks what the
    /// relay and the handlers did next.
    async fn fail_over(&mut self, lag: Duration) {
        let (replica, link) = self.cluster.replica().await;
        self.traffic.written().await;
        replica.catch_up_with(&self.cluster).await;
        link.set_up(false);
        sleep(lag / 4).await;
        self.cluster.crash().await;
        replica.promote().await;
        self.replicas
            .iter()
            .map(|each| &each.link)
            .chain([&self.address])
            .for_each(|link| link.point_at(&replica.url));
        self.cluster = replica;
    }
}

/// Ends with every replica in sync: one fault upon another could lose what the cluster has acknowledged.
async fn interrupt(broker: &Broker, nodes: &[i32], [strike, mend]: [&str; 2], length: Duration) {
    nodes.iter().for_each(|node| broker.node(strike, *node));
    sleep(length).await;
    nodes.iter().for_each(|node| broker.node(mend, *node));
    eventually!(broker.in_sync("steps") == 3);
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(format!("OMNIBOX_CHAOS_{name}")).map_or(default, |value| value.parse().unwrap())
}

/// Past the test harness, which keeps what is printed until a test has failed.
fn report(line: impl std::fmt::Display) {
    if env::var_os("OMNIBOX_CHAOS_SEED").is_some() {
        let _ = writeln!(std::io::stdout(), "{line}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_faults_lose_double_and_reorder_nothing() {
    let (seed, events, faults) =
        (setting("SEED", 1), setting("EVENTS", 6000) as usize, setting("FAULTS", 8) as usize);
    let (mut run, began) = (Run::start(seed).await, Instant::now());
    let (downstream, mut inflicted) = (Downstream::of(&run.world).await, BTreeMap::<_, usize>::new());

    let kinds = [FAULTS, if run.world.broker.is_mock() { MOCK_FAULTS } else { CLUSTER_FAULTS }].concat();
    let rounds = faults.max(events.div_ceil(MOST_AT_ONCE));
    for round in 0..rounds {
        let [before, from, to] =
            [round.saturating_sub(1), round, round + 1].map(|round| events * round / rounds);
        // A fault strikes while the last one's steps may still be on their way.
        if !run.reach(before.max(1).min(from)).await {
            report("handlers have stopped");
            break;
        }
        if faults * (round + 1) / rounds == faults * round / rounds {
            run.traffic.allow(to - from);
            continue;
        }
        let fault = kinds[run.random.usize(..kinds.len())];
        report(format!("{:5.0} s {from:8} events  {fault:?}", began.elapsed().as_secs_f64()));
        *inflicted.entry(fault).or_default() += 1;
        run.inflict(fault, to - from).await;
    }
    run.traffic.written().await;
    run.reach(events).await;
    let at_rest = run.world.comes_to_rest(&run.tap).await;
    let verdict = run.world.verdict(Some(&run.tap), true).await;
    let stale = run.tap.stale_keys(&Step::all_in(&run.world.pool, "committed").await);

    let stored = run.world.all_stored().await;
    report(format!(
        "\nseed {seed}, {} faults in {:.0?}: {inflicted:?}",
        inflicted.values().sum::<usize>(),
        began.elapsed()
    ));
    report(format!(
        "{verdict}\n{stored} messages are left waiting or dead, and {stale} keys end on an old record"
    ));
    let second = downstream.verdict(&run.world).await;
    report(format!("in the second service: {second}"));
    assert!(verdict.sound().committed >= events && at_rest && second.is_sound(), "{second}");
    assert!(
        run.replicas.iter_mut().all(|replica| replica.process.is_running()),
        "a service has ended by itself"
    );
    report("sound");
}
