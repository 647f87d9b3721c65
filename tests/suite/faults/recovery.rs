//! A real server that restarts, crashes, gives way to a replica, shares its clients with one, or is restored elsewhere.

use std::time::Duration;

use rustix::process::Signal;

use super::{
    World,
    cluster::{Balancer, Cluster},
    service::Service,
    steps,
    traffic::Traffic,
};
use crate::support::{Broker, Proxy, Step, TestDatabase, eventually, step};

impl World {
    pub(super) async fn at(url: &str) -> Self {
        Self::with(TestDatabase::at(url), Broker::mocked(), 4).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_server_restarts_and_crashes_under_load() {
    let cluster = Cluster::start().await;
    let world = World::at(&cluster.url).await;
    let (_services, traffic) = ([(); 2].map(|()| Service::of(&world).start()), Traffic::steady(&cluster.url));
    for crashes in [false, true, true] {
        world.progress(100).await;
        if crashes {
            cluster.crash().await
        } else {
            cluster.stop().await
        }
        cluster.start_again().await;
    }
    world.progress(100).await;
    traffic.stop().await;
    world.check_at_rest().await;
}

/// The replica has the first hundred steps handled, and the second only published. It never sees the third.
async fn fail_over(over_kafka: bool) {
    let primary = Cluster::start().await;
    let address = Proxy::to(&primary.url).await;
    let world = World::at(&address.url).await;
    let (replica, link) = primary.replica().await;
    let service = Service::of(&world);
    let service = Service { brokers: service.brokers.clone().filter(|_| over_kafka), ..service }.start();
    let check = async || if over_kafka { world.check_at_rest().await } else { world.check_effects().await };
    world.write(steps(0..100)).await;
    check().await;

    let mut handlers_wait = world.pool.begin().await.unwrap();
    sqlx::query("LOCK TABLE effects IN SHARE MODE").execute(&mut *handlers_wait).await.unwrap();
    world.write(steps(500..600)).await;
    replica.catch_up_with(&primary).await;
    link.set_up(false);
    handlers_wait.rollback().await.unwrap();
    world.write(steps(600..700)).await;
    check().await;

    primary.crash().await;
    replica.promote().await;
    assert_eq!(
        replica.ask("SELECT (count(*), (SELECT count(*) FROM committed)) FROM effects").await,
        "(100,200)"
    );
    address.point_at(&replica.url);
    if over_kafka {
        // What the broker has cannot be called back, and is handled again.
        world.expect(steps(600..700)).await;
    }
    // These draw the positions that the lost steps had.
    world.write(steps(700..850)).await;
    check().await;
    service.signal(Signal::TERM).await.success();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lagging_replica_is_promoted_and_the_effects_that_it_lacks_come_again_from_kafka() {
    fail_over(true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lagging_replica_is_promoted_and_the_effects_that_it_lacks_come_again_from_the_log() {
    fail_over(false).await;
}

/// A standby's snapshot lists no running transactions, so every gap looks abandoned in it.
#[tokio::test(flavor = "multi_thread")]
async fn a_relay_whose_reads_reach_a_standby_waits_and_keeps_its_gaps() {
    let primary = Cluster::start().await;
    let world = World::at(&primary.url).await;
    let (standby, _link) = primary.replica().await;
    let balancer = Balancer::between(&primary, &standby).await;
    let mut fills_a_gap = world.pool.begin().await.unwrap();
    Step::write(&mut fills_a_gap, &[step("late", 1)]).await.unwrap();
    world.write(steps(0..5)).await;
    standby.catch_up_with(&primary).await;
    let service = Service::of(&world).on(&balancer.url).start();
    eventually!(world.count("effects").await == 5 && world.count("omnibox.gaps").await == 1);

    balancer.split(true);
    world.write(steps(10..20)).await;
    let refuses = |line: &str| line.contains("could not relay") && line.contains("is a standby");
    eventually!(service.log().lines().any(refuses) || world.count("omnibox.gaps").await == 0);
    assert_eq!(world.count("omnibox.gaps").await, 1, "its writer is still at work");

    fills_a_gap.commit().await.unwrap();
    balancer.split(false);
    world.check_at_rest().await;
    service.signal(Signal::TERM).await.success();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_log_is_not_pruned_by_a_retention_that_only_a_standby_still_has() {
    let primary = Cluster::start().await;
    let world = World::at(&primary.url).await;
    let usual = world.admin.retention().await.unwrap();
    let mut short = usual;
    short.events = Duration::from_secs(1);
    world.admin.set_retention(short).await.unwrap();
    let (standby, link) = primary.replica().await;
    link.set_up(false);
    world.admin.set_retention(usual).await.unwrap();
    let balancer = Balancer::between(&primary, &standby).await;
    world.write(steps(0..5)).await;
    world.execute("UPDATE omnibox.log SET created_at = created_at - interval '1 hour'").await;
    let service = Service::of(&world).on(&balancer.url).start();
    world.check_at_rest().await;

    balancer.split(true);
    let refuses = |line: &str| line.contains("could not prune") && line.contains("is a standby");
    eventually!({
        world.execute("UPDATE omnibox.chores SET due_at = now()").await;
        service.log().lines().any(refuses) || world.logged().await < 5
    });
    assert_eq!(world.logged().await, 5);

    let looking = omnibox::Admin::new(sqlx::PgPool::connect(&standby.url).await.unwrap());
    let findings = looking.doctor(None, None).await.unwrap();
    assert!(
        findings.iter().any(|finding| finding.problem.contains("is a standby")),
        "an operator may look there"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dump_with_work_in_every_stage_is_restored_into_a_new_cluster() {
    let (old, new) = (Cluster::start().await, Cluster::start().await);
    let world = World::at(&old.url).await;
    // Transaction ids far beyond any that the new cluster will reach.
    world
        .execute("DO $$ BEGIN FOR i IN 1..50000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")
        .await;
    world.execute("ALTER TABLE effects ADD CONSTRAINT refused CHECK (key <> '3')").await;
    let (mut fills_a_gap, mut leaves_a_gap) =
        (world.pool.begin().await.unwrap(), world.pool.begin().await.unwrap());
    Step::write(&mut fills_a_gap, &[step("late", 1)]).await.unwrap();
    world.write(steps(0..50)).await;
    Step::write(&mut leaves_a_gap, &[step("never", 1)]).await.unwrap();
    world.write(steps(50..100)).await;
    let service = Service::of(&world).start();
    eventually!(world.count("effects").await == 95 && world.count("omnibox.gaps").await == 2);
    eventually!(world.dead().await == 1);
    service.signal(Signal::KILL).await;
    fills_a_gap.commit().await.unwrap();
    leaves_a_gap.rollback().await.unwrap();
    world.write(steps(100..200)).await;

    let dump = old.folder().join("dump");
    old.run("pg_dump", &["--format=custom", "--file=dump", &old.url]).await;
    new.run("pg_restore", &["--exit-on-error", "--dbname", &new.url, dump.to_str().unwrap()]).await;
    let database = TestDatabase::at(&new.url);
    let world = World {
        pool: database.pool.clone(),
        admin: omnibox::Admin::new(database.pool.clone()),
        database,
        ..world
    };
    world.execute("ALTER TABLE effects DROP CONSTRAINT refused").await;
    assert!(world.retry(world.stored().await[0].number).await);
    let (_service, traffic) = (Service::of(&world).start(), Traffic::steady(&new.url));
    world.write([step("late", 2)]).await;
    world.progress(200).await;
    traffic.stop().await;
    world.check_at_rest().await;
    eventually!(world.count("omnibox.gaps").await == 0);
}
