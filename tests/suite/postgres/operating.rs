//! What an operator's tools must get right on PostgreSQL.

use omnibox::{
    Admin, Handlers, Omnibox, On, Transport,
    admin::{Events, Queue, Rewind, Severity},
};
use sqlx::Postgres;

use super::World;
use crate::support::{PATIENCE, Proxy, Running, Step, TestDatabase, TestDriver as _, eventually, step};

async fn problems(admin: &Admin, role: Option<&str>, broker: Option<Transport>) -> String {
    let findings = admin.doctor(role, broker).await.unwrap();
    findings
        .iter()
        .map(|finding| format!("{:?}: {}: {}\n", finding.severity, finding.problem, finding.cure))
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_doctor_names_missing_migrations_and_grants_and_its_cures_work() {
    let database = TestDatabase::<Postgres>::new().await;
    let admin = Admin::new(database.pool.clone());
    assert!(problems(&admin, None, None).await.contains("run `omnibox migrate`"));
    admin.migrate().await.unwrap();

    let role = Some("pg_signal_backend");
    let mut findings = admin.doctor(role, None).await.unwrap();
    findings.retain(|finding| finding.cure.starts_with("GRANT"));
    assert!(
        findings.len() == 3 && findings.iter().all(|finding| finding.severity == Severity::Error),
        "{findings:#?}"
    );
    for finding in findings {
        Postgres::execute(&mut database.pool.acquire().await.unwrap(), finding.cure).await.unwrap();
    }
    assert!(!problems(&admin, role, None).await.contains("GRANT"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_doctor_names_lost_durability_a_missing_topic_and_a_stalled_relay() {
    let world = World::mocked().await;
    world
        .broker
        .mock()
        .topic_error("absent", rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
        .unwrap();
    world
        .publish([
            omnibox::Draft::json("absent", "t", 1, &1).unwrap(),
            omnibox::Draft::new(&step("a", 1)).unwrap(),
        ])
        .await;
    assert!(problems(&world.admin, None, None).await.contains("no relay has ever run"));
    drop(world.builder().relay().build().await.unwrap());
    world.execute("UPDATE omnibox.log SET created_at = now() - interval '2 hours'; ALTER TABLE omnibox.marks SET UNLOGGED").await;

    let lax = Admin::new(Postgres::pool(
        &format!("{}&options=-c%20synchronous_commit%3Doff", world.database.url),
        Default::default(),
    ));
    let found = problems(&lax, None, Some(world.broker.kafka().into())).await;
    for expected in [
        "Error: synchronous_commit is off",
        "Error: a table is unlogged",
        "Error: topic \"absent\" is missing",
        "Error: relay \"default\" has stalled, and keeps the log from being pruned: its backlog is 2",
    ] {
        assert!(found.contains(expected), "{expected}\n{found}");
    }
    assert!(!found.contains("Error: topic \"steps\""), "{found}");
}

#[tokio::test(flavor = "multi_thread")]
async fn following_sees_a_transaction_that_was_open_before_it_began() {
    let world = World::new().await;
    let open = world.begin_with([step("early", 1)]).await;
    world.commit([step("before", 1)]).await;
    let mut tail = world.admin.follow(Events::all()).await.unwrap();
    world.commit([step("late", 1)]).await;
    assert_eq!(tail.next().await.unwrap().record.key().unwrap(), b"late");
    open.commit().await.unwrap();
    assert_eq!(tail.next().await.unwrap().record.key().unwrap(), b"early");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quiet_rewind_silences_the_sql_function_too() {
    let (world, group) = (World::new().await, Queue::group("g"));
    let handlers = Handlers::new().handle_in_transaction(On::<Step>::event("steps"), |step, tx, _| {
        Box::pin(async move {
            Postgres::execute(tx, "SELECT omnibox.publish('news', 'applied', '{}')".into()).await?;
            if step.n == 1 {
                Postgres::execute(tx, "SELECT omnibox.cancel(event_id) FROM omnibox.delayed".into()).await?;
            }
            Ok(step.apply(tx).await?)
        })
    });
    let service =
        Running::start(Omnibox::builder(world.pool.clone(), Transport::local()).consume("g", handlers, ()))
            .await;
    world.commit([step("a", 1)]).await;
    eventually!(service.stats.handled() == 1);
    world.admin.pause(&group).await.unwrap();
    world.admin.wait_for_stop(&group, PATIENCE).await.unwrap();
    world.admin.rewind("g", Transport::local(), Rewind::to_start().without_publishing()).await.unwrap();
    world.execute("SELECT omnibox.publish('timers', 'due', '{}', delay => '1 day')").await;
    world.commit([step("a", 2)]).await;
    world.admin.resume(&group).await.unwrap();
    eventually!(service.stats.handled() == 3);
    assert_eq!(world.count("omnibox.log WHERE topic = 'news'").await, 2);
    assert_eq!(world.delayed().await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_outage_fails_readiness_and_not_liveness() {
    let world = World::new().await;
    let proxy = Proxy::to(&world.database.url).await;
    let service =
        Running::start(world.builder_on(Postgres::pool(&proxy.url, Default::default())).relay()).await;
    eventually!(service.health.readiness().is_ok());
    proxy.set_up(false);
    eventually!(service.health.readiness().is_err_and(|why| why.to_string().contains("database")));
    assert_eq!(service.health.liveness(), Ok(()));
    proxy.set_up(true);
    eventually!(service.health.readiness().is_ok());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_whose_first_effects_a_failover_undid_is_read_again() {
    let world = World::mocked().await;
    let first = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.count("omnibox.partitions").await == 4);
    world.execute("CREATE TABLE replica AS TABLE omnibox.partitions").await;
    world.expect([step("a", 1)]).await;
    world.produce([step("a", 1)]).await;
    eventually!(world.broker.committed("steps", &world.group) == 1);
    first.stop().await;
    world.execute("TRUNCATE effects, omnibox.marks, omnibox.partitions; INSERT INTO omnibox.partitions TABLE replica").await;
    let _second = world.consume(world.handlers(|_| Ok(()))).await;
    world.check_effects().await;
}
