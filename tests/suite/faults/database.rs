//! A database that cannot be reached, falls silent, or does not answer a commit.

use futures_util::future::try_join_all;
use sqlx::{Postgres, pool::PoolOptions};

use super::{World, service::Service, statement::*, steps, traffic::Traffic, unprepared};
use crate::support::{Moment::*, PATIENCE, Proxy, Step, TestDatabase, TestDriver as _, eventually};

#[tokio::test(flavor = "multi_thread")]
async fn it_is_unreachable_for_longer_than_the_lease() {
    let world = World::mocked().await;
    let proxy = Proxy::to(&world.database.url).await;
    let (mut service, traffic) =
        (Service::of(&world).on(&proxy.url).start(), Traffic::steady(&world.database.url));
    world.progress(100).await;
    proxy.set_up(false);
    eventually!(world.count("omnibox.relays WHERE lease_until < now()").await == 1);
    service.logs("could not relay; will try again").await;
    proxy.set_up(true);
    traffic.stop().await;
    world.check_at_rest().await;
}

/// As after a failover behind one address: the old sockets never answer and never close.
#[tokio::test(flavor = "multi_thread")]
async fn it_falls_silent_on_every_open_socket_in_the_middle_of_a_handler() {
    let world = World::mocked().await;
    let proxy = Proxy::to(&world.database.url).await;
    let _service = Service::of(&world).on(&proxy.url).start();
    world.write(steps(0..1000)).await;
    world.check_at_rest().await;

    proxy.fall_silent_at(BeforeCommit, APPLY);
    world.write(steps(1000..1100)).await;
    eventually!(proxy.has_struck());
    eventually!(world.count("omnibox.relays WHERE lease_until < now()").await == 1);
    proxy.set_up(true);
    world.write(steps(1100..1200)).await;
    world.check_at_rest().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pools_idle_connections_fall_silent() {
    let world = World::mocked().await;
    let proxy = Proxy::to(&world.database.url).await;
    // The pool alone would wait this long for each.
    let pool = Postgres::pool(&proxy.url, PoolOptions::new().acquire_timeout(2 * PATIENCE));
    let service = world.builder_on(pool.clone()).relay().build().await.unwrap();
    drop(try_join_all((0..10).map(|_| pool.acquire())).await.unwrap());
    eventually!(pool.num_idle() == 10);
    proxy.fall_silent();
    proxy.set_up(true);
    world.write(steps(0..100)).await;
    tokio::spawn(service.run_until(std::future::pending::<()>()));
    world.check_deliveries().await;
}

/// The pool pings a connection that comes back to it, and would wait for the answer for ever.
#[tokio::test(flavor = "multi_thread")]
async fn it_falls_silent_as_a_pools_only_connection_is_given_back() {
    let world = World::mocked().await;
    let proxy = Proxy::to(&world.database.url).await;
    proxy.fall_silent_at(AfterReply, SAVE_CURSOR);
    let _service = Service { connections: 1, ..Service::of(&world) }.on(&proxy.url).start();
    eventually!(proxy.has_struck());
    proxy.set_up(true);
    world.write(steps(0..100)).await;
    world.check_at_rest().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_reply_to_each_kind_of_commit_is_lost() {
    let world = World::mocked().await;
    let proxy = Proxy::to(&world.database.url).await;
    let _service = Service::of(&world).on(&unprepared(&proxy.url)).start();
    world.write(steps(0..20)).await;
    world.check().await;
    for (round, statement) in (1..).zip([SAVE_CURSOR, APPLY, STORE, DRAIN, SAVE_OFFSETS]) {
        proxy.cut_at(AfterCommit, statement);
        // Each round has a step that fails at first.
        world.write(steps(round * 499..round * 499 + 60)).await;
        eventually!(proxy.has_struck());
        world.check_effects().await;
    }

    // A writer is told of an error, and has committed.
    proxy.cut_at(AfterCommit, WRITE);
    let mut tx = TestDatabase::<Postgres>::at(&proxy.url).pool.begin().await.unwrap();
    Step::write(&mut tx, &Vec::from_iter(steps(20..40))).await.unwrap();
    assert!(tx.commit().await.is_err());
    assert_eq!(world.check_at_rest().await.committed, 340);
}
