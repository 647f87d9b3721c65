//! A backup that takes the database's place under a running service, and tables that have been moved.

use omnibox::{Error, admin::MessageState::Dead};

use super::{
    World,
    cluster::{Cluster, Restore},
    downstream::Downstream,
    service::Service,
    steps,
};
use crate::support::{Broker, Running, TestDatabase, eventually, step};

async fn on_own_server(broker: Broker) -> (Cluster, World) {
    let cluster = Cluster::start().await;
    let database = TestDatabase::at(&cluster.create_database().await);
    (cluster, World::with(database, broker, 4).await)
}

impl World {
    async fn has_handled_all(&self) {
        self.check_effects().await;
        self.until_sent().await;
    }

    pub(super) async fn problems(&self) -> String {
        let findings = self.admin.doctor(None, None).await.unwrap();
        findings.into_iter().map(|finding| format!("{}: {}\n", finding.problem, finding.cure)).collect()
    }
}

async fn what_the_backup_lacks_comes_again(broker: Broker, way: Restore) {
    let (cluster, world) = on_own_server(broker).await;
    let downstream = Downstream::of(&world).await;
    let mut service = Service { echoes: true, ..Service::of(&world) }.started().await;
    world.expect(steps(0..210)).await;
    world.produce(steps(0..100)).await;
    eventually!(world.count("effects").await == 100);
    cluster.dump().await;
    world.produce(steps(100..200)).await;
    eventually!(world.broker.committed("steps", &world.group) == 200);
    eventually!(world.number("position FROM omnibox.relays").await >= 200);

    cluster.restore(way).await;
    world.produce(steps(200..210)).await;
    world.has_handled_all().await;
    downstream.verdict(&world).await.sound();
    assert!(world.problems().await.contains("went back in time") && service.is_running());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dump_replaces_the_database() {
    what_the_backup_lacks_comes_again(Broker::mocked(), Restore::IntoNewDatabase).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_replaces_the_database() {
    what_the_backup_lacks_comes_again(Broker::mocked(), Restore::AsScript).await;
}

pub(crate) async fn a_dump_replaces_the_tables_on(broker: Broker) {
    what_the_backup_lacks_comes_again(broker, Restore::OverTheTables).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dump_replaces_the_tables() {
    a_dump_replaces_the_tables_on(Broker::mocked()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_that_reads_the_log_handles_again_what_the_backup_had_only_published() {
    let (cluster, world) = on_own_server(Broker::mocked()).await;
    let mut service = Service { brokers: None, ..Service::of(&world) }.start();
    world.write(steps(0..100)).await;
    world.check_effects().await;
    let mut handlers_wait = world.pool.begin().await.unwrap();
    sqlx::query("LOCK TABLE effects IN SHARE MODE").execute(&mut *handlers_wait).await.unwrap();
    world.write(steps(100..200)).await;
    cluster.dump().await;
    handlers_wait.rollback().await.unwrap();
    world.write(steps(200..300)).await;
    world.check_effects().await;

    cluster.restore(Restore::AsScript).await;
    world.write(steps(300..310)).await;
    assert!(world.check_effects().await.committed == 210 && service.is_running());
}

/// With `keeps_running`, the service meets tables in which its group has never been registered.
pub(crate) async fn the_backup_is_from_before_the_first_run_on(broker: Broker, keeps_running: bool) {
    let (cluster, world) = on_own_server(broker).await;
    world.expect(steps(0..201)).await;
    cluster.dump().await;
    let mut service = Some(Service::of(&world).started().await);
    world.produce(steps(0..200)).await;
    eventually!(world.broker.committed("steps", &world.group) == 200);
    service.take_if(|_| !keeps_running);

    cluster.restore(Restore::IntoNewDatabase).await;
    world.produce(steps(200..201)).await;
    let _service = service.unwrap_or_else(|| Service::of(&world).start());
    assert_eq!(world.check_effects().await.committed, 201);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_from_before_the_groups_first_run_replaces_the_database() {
    the_backup_is_from_before_the_first_run_on(Broker::mocked(), true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_sequence_that_a_move_has_left_behind_is_mended() {
    let world = World::mocked().await;
    let handlers =
        world.handlers(|step| if step.n == 1 && step.attempt() < 4 { Err("no".into()) } else { Ok(()) });
    let start = || Running::start(world.builder().relay().consume(world.settings(), handlers.clone(), ()));
    let service = start().await;
    world
        .publish([omnibox::Draft::new(&step("later", 1)).unwrap().delay(std::time::Duration::from_hours(1))])
        .await;
    world.execute("SELECT setval(pg_get_serial_sequence('omnibox.messages', 'id'), 100)").await;
    world.write((1..=3).map(|n| step("a", n))).await;
    eventually!(world.states().await.first() == Some(&Dead) && world.stored().await.len() == 3);
    world.admin.replay("default", omnibox::admin::Events::all()).await.unwrap();
    service.stop().await;

    let sequences = "pg_sequences WHERE schemaname = 'omnibox'";
    world.execute(format!("SELECT setval('omnibox.' || sequencename, 1, false) FROM {sequences}")).await;
    world.execute("ALTER SEQUENCE omnibox.log_position CACHE 20").await;
    assert!(world.problems().await.contains("repair_sequence()"));
    world.execute("SELECT omnibox.repair_sequence()").await;
    assert_eq!(world.count(&format!("{sequences} AND last_value >= 1 AND cache_size = 1")).await, 6);

    // The others are checked without the log's.
    world.execute("SELECT setval(pg_get_serial_sequence('omnibox.messages', 'id'), 1)").await;
    assert!(matches!(world.builder().relay().build().await, Err(Error::SequenceBehind { .. })));
    world.execute("SELECT omnibox.repair_sequence()").await;
    let service = start().await;
    world.write((4..=6).map(|n| step("a", n))).await;
    eventually!(world.stored().await.len() == 6);
    service.stop().await;
    world.retry(world.stored().await[0].number).await;
    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    world.check_effects().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_messages_are_left_alone_while_the_tables_are_half_restored() {
    let world = World::mocked().await;
    let storing = Running::start(world.builder().relay().consume(
        world.settings().land_only(),
        world.handlers(|_| Ok(())),
        (),
    ))
    .await;
    world.write(steps(0..40)).await;
    eventually!(world.all_stored().await == 40);
    storing.stop().await;
    world.execute("CREATE TABLE rest AS TABLE omnibox.holds; DELETE FROM omnibox.holds").await;
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(service.health.readiness().is_ok() && world.count("omnibox.replicas").await == 1);

    // A restore brings the holds before their messages, and the keys last.
    world
        .execute(
            "ALTER TABLE omnibox.messages DROP CONSTRAINT messages_pkey;
             CREATE TABLE later AS TABLE omnibox.messages; DELETE FROM omnibox.messages; INSERT INTO omnibox.holds TABLE rest",
        )
        .await;
    let looks = "coalesce(sum(idx_scan + seq_scan), 0) FROM pg_stat_user_tables WHERE relname = 'holds'";
    let before = world.number(looks).await;
    eventually!(world.number(looks).await > before + 20);
    world.execute("INSERT INTO omnibox.messages OVERRIDING SYSTEM VALUE TABLE later; ALTER TABLE omnibox.messages ADD PRIMARY KEY (id)").await;
    world.check_effects().await;
}
