//! The partitioned log.

use std::time::Duration;

use omnibox::{Outbox, admin::Retention};
use sqlx::{PgPool, Postgres, pool::PoolOptions};

use super::World;
use crate::support::{Running, TestDriver as _, eventually, step};

impl World {
    /// Has the documented grants, and no right to create. Every cluster has the role.
    pub(super) async fn service_pool(&self) -> PgPool {
        self.execute(
            "GRANT USAGE ON SCHEMA omnibox TO pg_signal_backend;
             GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA omnibox, public TO pg_signal_backend;
             GRANT USAGE, SELECT ON ALL SEQUENCES IN SCHEMA omnibox, public TO pg_signal_backend",
        )
        .await;
        let options = PoolOptions::new().after_connect(|connection, _| {
            Box::pin(Postgres::execute(connection, "SET ROLE pg_signal_backend".into()))
        });
        Postgres::pool(&self.database.url, options)
    }

    async fn tend(&self) -> bool {
        self.number("omnibox.tend_partitions()::int").await == 1
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_without_ddl_rights_adds_and_drops_partitions_as_events_flow() {
    let (world, retention) = (World::new().await, Retention::default().with_events(Duration::ZERO));
    let pool = world.service_pool().await;
    let builder = world.builder_on(pool.clone()).lease(Duration::from_secs(1)).retention(retention);
    let _relay = Running::start(builder.relay()).await;
    world.write([step("a", -1)]).await;
    assert!(
        world.admin.partition_log(1000).await.unwrap() && !world.admin.partition_log(1000).await.unwrap()
    );

    for round in 0..10 {
        let mut tx = pool.begin().await.unwrap();
        crate::support::Step::write(
            &mut tx,
            &Vec::from_iter((0..500).map(|n| step(n % 50, round * 500 + n))),
        )
        .await
        .unwrap();
        tx.commit().await.unwrap();
    }
    world.check_deliveries().await;
    eventually!(
        world.logged().await == 1 && world.number("min(low) FROM omnibox.log_partitions").await > 2000
    );
    let partitions = world.count("pg_inherits WHERE inhparent = 'omnibox.log'::regclass").await;
    assert!((3..=4).contains(&partitions), "{partitions}");
    world.write([step("a", 0)]).await;
    world.check_deliveries().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_partition_or_a_busy_log_fails_no_publish() {
    let world = World::new().await;
    world.admin.partition_log(1000).await.unwrap();
    world.write((0..3000).map(|n| step(n % 7, n))).await;
    assert!(world.count("omnibox.log_default").await > 0);
    let findings = world.admin.doctor(None, None).await.unwrap();
    assert!(findings.iter().any(|finding| finding.problem.contains("no partition")), "{findings:?}");

    let mut open = world.pool.begin().await.unwrap();
    Outbox::new().publish(&mut open, &step("open", 0)).await.unwrap();
    assert!(!world.tend().await, "it gives way");
    open.rollback().await.unwrap();
    assert!(world.tend().await && world.tend().await && !world.tend().await);

    world.write([step(0, 3000)]).await;
    assert_eq!(world.count("omnibox.log_default").await, 0);
    let _relay = world.relay().await;
    world.check_deliveries().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_stays_while_it_is_young_or_a_relay_needs_it() {
    let world = World::new().await;
    world.publish(&[step("a", 1), step("a", 2)]).await;
    world.admin.partition_log(1000).await.unwrap();
    world.publish([&step("a", 3)]).await;
    while world.tend().await {}
    let age = async |time| world.execute(format!("UPDATE omnibox.log SET created_at = {time}")).await;
    age("'2020-01-01'").await;
    assert!(!world.tend().await, "there is no relay");

    let relay = world.relay().await;
    world.until_passed(3).await;
    relay.stop().await;
    world
        .admin
        .replay(
            "default",
            omnibox::admin::Replay::new(omnibox::admin::Events::all().positions(1..=1)).of_any_age(),
        )
        .await
        .unwrap();
    assert!(!world.tend().await, "a replay has yet to send one of its events");
    let relay = world.relay().await;
    world.until_sent().await;
    relay.stop().await;
    age("now() - interval '6 days'").await;
    assert!(!world.tend().await, "it is young");
    age("now() - interval '8 days'").await;
    assert!(world.tend().await);
    world.publish([&step("a", 4)]).await;
    assert_eq!(world.number("sum(position) FROM omnibox.log").await, 3 + 4);
}
