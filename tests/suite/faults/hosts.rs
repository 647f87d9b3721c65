//! Surroundings that are out of the ordinary. Tests that need another program run in `scripts/check-hosts`.

use std::{
    fs,
    net::TcpListener,
    process::{Command, Stdio},
    time::Duration,
};

use omnibox::{Handlers, On};
use rustix::process::Signal;
use sqlx::{ConnectOptions as _, Postgres, Sqlite};

use super::{World, cluster::Cluster, service::Service, steps, traffic::Traffic};
use crate::{
    programs::process::Process,
    support::{Running, Step, eventually, quick_retry, spawn},
};

/// Two replicas under load, one of which is killed.
async fn survives_a_kill(world: &World, service: &Service) {
    let (leader, traffic) = (service.start(), Traffic::steady(&service.database));
    eventually!(world.leaders().await == 1);
    let standby = service.start();
    world.write(steps(0..200)).await;
    world.progress(300).await;
    let logs = leader.signal(Signal::KILL).await.stderr;
    world.write(steps(500..700)).await;
    traffic.stop().await;
    world.check_at_rest().await;
    let logs = logs + &standby.signal(Signal::TERM).await.success().stderr;
    assert!(!logs.contains("error returned from database"), "no statement failed");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_replica_has_a_pool_of_one_connection() {
    let world = World::mocked().await;
    survives_a_kill(&world, &Service { connections: 1, ..Service::of(&world) }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_default_isolation_is_serializable() {
    let world = World::mocked().await;
    let set = "ALTER DATABASE %I SET default_transaction_isolation = serializable";
    world.execute(format!("DO $$ BEGIN EXECUTE format('{set}', current_database()); END $$")).await;
    survives_a_kill(&world, &Service::of(&world)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_processes_share_a_sqlite_file_with_a_writer() {
    for over_kafka in [true, false] {
        let world = crate::support::World::<Sqlite>::mocked().await;
        let service = Service::of(&world);
        let service = Service { brokers: service.brokers.clone().filter(|_| over_kafka), ..service };
        let leader = service.start();
        eventually!(world.leaders().await == 1);
        let _standby = service.start();
        for round in 0..60 {
            world.write(steps(round * 10..round * 10 + 10)).await;
            if round == 40 {
                eventually!(world.count("effects").await > 0);
                leader.send(Signal::KILL);
            }
        }
        if over_kafka {
            world.check_at_rest().await
        } else {
            world.check_effects().await
        };
    }
}

/// PgBouncer as docs/faults.md sets it up, and its URL.
async fn pgbouncer(cluster: &Cluster) -> (Process, String) {
    let (server, port) =
        (cluster.options(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
    let password = server.to_url_lossy().password().unwrap().to_owned();
    fs::write(cluster.folder().join("users"), format!("\"postgres\" \"{password}\"\n")).unwrap();
    // Fewer connections than one replica has, and in turn, so that no client keeps one.
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = plain\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 6\n\
         server_round_robin = 1\nignore_startup_parameters = extra_float_digits\nmax_prepared_statements = 200\n",
        server.get_port()
    );
    fs::write(cluster.folder().join("pgbouncer.ini"), settings).unwrap();
    let mut pgbouncer = Process::start(cluster.command("pgbouncer").arg("pgbouncer.ini"));
    pgbouncer.logs("process up").await;
    (pgbouncer, server.port(port).to_url_lossy().into())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer: run scripts/check-hosts"]
async fn everything_goes_through_pgbouncer_in_transaction_mode() {
    let cluster = Cluster::start().await;
    let (world, (_pgbouncer, url)) = (World::at(&cluster.url).await, pgbouncer(&cluster).await);
    world.execute("DROP SCHEMA omnibox CASCADE").await;
    omnibox::Admin::new(sqlx::PgPool::connect(&url).await.unwrap()).migrate().await.unwrap();
    survives_a_kill(&world, &Service::of(&world).on(&url)).await;
}

#[derive(Clone, Copy, Debug, PartialEq, sqlx::Type)]
#[sqlx(type_name = "parity", rename_all = "lowercase")]
enum Parity {
    Even,
    Odd,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer: run scripts/check-hosts"]
async fn a_handler_behind_pgbouncer_binds_and_reads_an_enum_column() {
    let cluster = Cluster::start().await;
    let (world, (_pgbouncer, url)) = (World::at(&cluster.url).await, pgbouncer(&cluster).await);
    world.execute("CREATE TYPE parity AS ENUM ('even', 'odd'); ALTER TABLE effects ADD parity parity").await;
    let handlers =
        Handlers::<(), Postgres>::new().handle_in_transaction(On::<Step>::event("steps"), |step, tx, _| {
            Box::pin(async move {
                // Read first: sqlx looks a type up once on a connection, and at another moment if it is bound.
                let parity = sqlx::query_scalar("SELECT (enum_range(NULL::parity))[$1 % 2 + 1]");
                let parity: Parity = parity.bind(step.n).fetch_one(&mut **tx).await?;
                let insert = sqlx::query("INSERT INTO effects (key, n, parity) VALUES ($1, $2, $3)");
                insert.bind(&step.key).bind(step.n).bind(parity).execute(&mut **tx).await?;
                Ok(())
            })
        });
    let pool = sqlx::PgPool::connect(&url).await.unwrap();
    // A second attempt would hide a statement that fails once on each connection.
    let group = world.settings().retry(quick_retry(1));
    let service = Running::start(world.builder_on(pool).relay().consume(group, handlers, ())).await;
    world.write(steps(0..200)).await;
    eventually!(world.count("effects").await == 200 || world.all_stored().await > 0);
    let stored = world.stored().await;
    assert!(stored.is_empty(), "{}", stored[0].setbacks[0].error);
    world.check_at_rest().await;
    service.stop().await;

    // Outside a transaction, each of its round trips may reach another of the server's connections.
    let pool = sqlx::PgPool::connect(&url).await.unwrap();
    for (n, expected) in [(0, Parity::Even), (199, Parity::Odd)] {
        let read = sqlx::query_scalar::<_, Parity>("SELECT parity FROM effects WHERE n = $1").bind(n);
        assert_eq!(read.fetch_one(&pool).await.unwrap(), expected);
    }
}

fn with_clock<'a>(command: &'a mut Command, offset: &str) -> &'a mut Command {
    // Its own command would stand between us and the process that we signal.
    let mut ask = Command::new("faketime");
    let library = String::from_utf8(
        spawn(ask.args(["-m", "now", "printenv", "LD_PRELOAD"]).stdout(Stdio::piped()))
            .wait_with_output()
            .unwrap()
            .stdout,
    );
    command.envs([
        ("LD_PRELOAD", library.unwrap().trim()),
        ("FAKETIME", offset),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ])
}

/// Without Kafka: libfaketime does not reach librdkafka's timed waits, which would then last a day.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs libfaketime: run scripts/check-hosts"]
async fn one_hosts_clock_is_a_day_slow_and_anothers_a_day_fast() {
    let world = World::mocked().await;
    let service = Service { brokers: None, lease: Some(Duration::from_secs(5)), ..Service::of(&world) };
    let start = |offset| Process::start(with_clock(&mut service.command(), offset));
    let (slow, traffic) = (start("-1d"), Traffic::steady(&world.database.url));
    eventually!(world.leaders().await == 1);
    let mut fast = start("+1d");
    fast.logs("handling").await;
    world.write(steps(0..100)).await;
    world.renewals(2).await;
    assert!(!fast.log().contains("leading"), "the lease goes by the database's clock");

    slow.signal(Signal::KILL).await;
    world.write(steps(500..600)).await;
    traffic.stop().await;
    world.check_effects().await;
    let spread = world.number("max(sent_at) - min(sent_at) FROM omnibox.marks").await;
    assert!(spread > 47 * 60 * 60 * 1000, "the clocks were wrong");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs libfaketime: run scripts/check-hosts"]
async fn the_databases_clock_is_a_day_ahead_of_every_other() {
    let cluster = Cluster::start().await;
    cluster.stop().await;
    Process::run(with_clock(cluster.command("pg_ctl").args(["restart", "--log=log"]), "+1d")).await.success();
    let world = World::at(&cluster.url).await;
    assert!(world.number("extract(epoch FROM now())").await > chrono::Utc::now().timestamp() + 86_000);
    survives_a_kill(&world, &Service::of(&world)).await;
}
