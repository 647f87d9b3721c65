//! A handler that kills its process, with SQLite and no broker. `postgres::crashes` has it among other keys.

use std::{env, time::Duration};

use omnibox::{Handlers, Omnibox, On, Transport, admin::MessageState::*};
use sqlx::{Sqlite, pool::PoolOptions};

use crate::{
    programs::process::Process,
    support::{Running, Step, TestDriver as _, World, eventually, step},
};

const DATABASE: &str = "OMNIBOX_TEST_ABORTING_DATABASE";
const GROUP: &str = "OMNIBOX_TEST_ABORTING_GROUP";

/// Starts itself as a child process, which takes the first branch, as often as that dies.
#[tokio::test(flavor = "multi_thread")]
async fn a_local_handler_that_always_exits_ends_dead_and_its_key_resumes_on_a_retry() {
    if let (Ok(url), Ok(group)) = (env::var(DATABASE), env::var(GROUP)) {
        let handlers = Handlers::new().handle_in_transaction(On::<Step>::event("steps"), |event, tx, _| {
            Box::pin(async move {
                event.apply(tx).await?;
                if event.n == 6 { std::process::exit(9) } else { Ok(()) }
            })
        });
        let builder = Omnibox::builder(Sqlite::pool(&url, PoolOptions::new()), Transport::local());
        let _service =
            Running::start(builder.lease(Duration::from_secs(1)).consume(group, handlers, ())).await;
        return std::future::pending().await;
    }
    let world = World::<Sqlite>::new().await;
    world.write((0..12).map(|n| step(n % 3, n))).await;
    let mut victim = std::process::Command::new(env::current_exe().unwrap());
    victim
        .arg("a_local_handler_that_always_exits")
        .envs([(DATABASE, &world.database.url), (GROUP, &world.group)]);
    let (mut child, mut deaths) = (Process::start(&mut victim), 0);
    eventually!({
        if !child.is_running() {
            assert_eq!(child.ended().await.code, Some(9));
            (child, deaths) = (Process::start(&mut victim), deaths + 1);
        }
        world.count("effects").await == 10 && world.states().await == [Dead, Waiting]
    });
    drop(child);
    assert!((3..=5).contains(&deaths), "{deaths}");

    assert!(world.retry(world.stored().await[0].number).await);
    let mended = Omnibox::builder(world.pool.clone(), Transport::local());
    let _service = Running::start(mended.consume(world.settings(), world.handlers(|_| Ok(())), ())).await;
    world.check_effects().await;
}
