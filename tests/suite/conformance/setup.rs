//! Migrations, schemas, topic mappings and mistakes at start-up.

use std::time::Duration;

use omnibox::{Admin, Error, Group, Handlers, Kafka, Omnibox, On, Outbox, Retry};
use sqlx::{
    SqlSafeStr as _,
    migrate::{Migration, MigrationType, Migrator},
    pool::PoolOptions,
};

use super::{Db, World};
use crate::support::{Running, Step, TestDatabase, TestDriver, eventually, step};

#[tokio::test(flavor = "multi_thread")]
async fn many_replicas_migrate_at_once_beside_the_hosts_own_migrations() {
    let database = TestDatabase::<Db>::new().await;
    let hosts = Migration::new(
        1,
        "host".into(),
        MigrationType::Simple,
        "CREATE TABLE log (n int)".into_sql_str(),
        false,
    );
    let hosts = Migrator::with_migrations(vec![hosts]);
    hosts.run(&database.pool).await.unwrap();

    let unmigrated = Omnibox::builder(database.pool.clone(), Kafka::new("127.0.0.1:1")).relay().build().await;
    assert!(matches!(unmigrated, Err(Error::NotMigrated { .. })));
    let unpublished = Outbox::new().publish_standalone(&database.pool, &step("a", 1)).await;
    assert!(matches!(unpublished, Err(Error::NotMigrated { .. })), "{unpublished:?}");
    let replicas = (0..8).map(|_| {
        let admin = Admin::new(Db::pool(&database.url, PoolOptions::new()));
        tokio::spawn(async move { admin.migrate().await.unwrap() })
    });
    let applied: usize = futures_util::future::try_join_all(replicas).await.unwrap().iter().sum();
    assert_eq!(applied, 2, "each migration once");
    hosts.run(&database.pool).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn another_schema_and_mapped_topics_work_end_to_end() {
    let world = World::new().await;
    world.broker.create_topic("prod.walks", 1).await;
    let kafka = world.broker.kafka().map_topic("steps", format!("{}prod.walks", world.broker.prefix));
    let handlers =
        world.handlers(|step| if step.topic() == "steps" { Ok(()) } else { Err("unmapped".into()) });
    // A word that SQL reserves.
    let builder = Omnibox::builder(world.pool.clone(), kafka).schema("order").migrate();
    let service = Running::start(builder.relay().consume(world.settings(), handlers, ())).await;

    let mut tx = world.pool.begin().await.unwrap();
    Outbox::in_schema("order").unwrap().publish(&mut tx, &step("a", 1)).await.unwrap();
    tx.commit().await.unwrap();
    eventually!(service.stats.handled() == 1);
    assert_eq!(Step::of(&world.broker.read("prod.walks", |seen| !seen.is_empty())[0]), step("a", 1));
    assert_eq!(world.logged().await + world.count("omnibox.queues").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_of_one_connection_is_enough() {
    let world = World::new().await;
    let steps = Vec::from_iter((0..60).map(|n| step(n % 6, n)));
    world.publish(&steps).await;
    let flaky =
        world.handlers(|step| if step.n == 7 && step.attempt() == 1 { Err("flaky".into()) } else { Ok(()) });
    let builder = world.builder_on(Db::pool(&world.database.url, PoolOptions::new().max_connections(1)));
    let service = Running::start(builder.relay().consume(world.settings(), flaky, ())).await;
    eventually!(service.stats.handled() == 60);
    service.stop().await;
    assert_eq!(world.effects().await, crate::support::keyed(steps));
}

#[tokio::test(flavor = "multi_thread")]
async fn start_up_reports_every_mistake_at_once() {
    let database = TestDatabase::<Db>::new().await;
    let kafka = Kafka::new("kafka://me:hunter2@127.0.0.1:1")
        .set("acks", "0")
        .set("linger.mss", "1")
        .set("linger.ms", "hunter2");
    let once = Handlers::new().handle(On::<Step>::event("steps"), |_, _| async { Ok(()) });
    let line = line!() - 1;
    let careless = Group::new("careless").concurrency(0).timeout(Duration::ZERO).retry(Retry::attempts(0));
    let built = Omnibox::builder(database.pool.clone(), kafka.topic_prefix("no way"))
        .schema("x; DROP TABLE y")
        .relay()
        .relay()
        .consume("empty", Handlers::new(), ())
        .consume("twice", once.clone().merge(once.clone()), ())
        .consume(careless, once, ())
        .build();
    let text = built.await.unwrap_err().to_string();
    for mistake in [
        "cannot name a schema",
        "relay \"default\" is added twice",
        "group \"empty\" has no handlers",
        "group \"twice\" has 2 handlers",
        &format!("setup.rs:{line}"),
        "needs a concurrency",
        "needs a timeout",
        "needs at least one attempt",
        "`acks` cannot be set",
        "`linger.mss`",
        "`linger.ms`",
        "not as URLs",
        "topic mapping",
    ] {
        assert!(text.contains(mistake), "{mistake:?} is not in {text}");
    }
    assert!(!text.contains("hunter2"), "{text}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_default_outbox_is_refused_where_only_another_schema_is_relayed() {
    let (world, elsewhere) = (World::new().await, World::new().await);
    let service = world.builder().schema("billing").migrate().relay().build().await.unwrap();
    let publish = async |outbox: omnibox::Outbox, world: &World| {
        outbox.publish_standalone(&world.pool, &crate::support::step("a", 1)).await
    };
    let refused = publish(omnibox::Outbox::new(), &world).await.unwrap_err().to_string();
    assert!(refused.contains(r#"`Outbox::in_schema("billing")`"#), "{refused}");
    assert_eq!(world.logged().await, 0);

    publish(service.outbox(), &world).await.unwrap();
    publish(omnibox::Outbox::in_schema("omnibox").unwrap(), &world).await.unwrap();
    publish(omnibox::Outbox::new(), &elsewhere).await.unwrap();
    drop(world.builder().relay().build().await.unwrap());
    publish(omnibox::Outbox::new(), &world).await.unwrap();
}
