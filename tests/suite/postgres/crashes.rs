//! A handler that kills its process.

use std::{env, process::Command, time::Duration};

use omnibox::{Handlers, Kafka, Omnibox, On, admin::MessageState::*};
use sqlx::PgPool;

use super::World;
use crate::{
    programs::process::Process,
    support::{Broker, Step, eventually, keyed, step},
};

const DATABASE: &str = "OMNIBOX_TEST_VICTIM_DATABASE";
const BROKERS: &str = "OMNIBOX_TEST_VICTIM_BROKERS";

async fn victim(database: &str) {
    let handlers = Handlers::new().handle_in_transaction(On::<Step>::event("steps"), |event, tx, _| {
        Box::pin(async move {
            // So that others are in flight beside the guilty one.
            sqlx::query("SELECT pg_sleep(0.02)").execute(&mut **tx).await?;
            if *event == step("poison", 1) {
                std::process::exit(9);
            }
            Ok(event.apply(tx).await?)
        })
    });
    let kafka = Kafka::new(env::var(BROKERS).unwrap()).set("session.timeout.ms", "4000");
    let builder =
        Omnibox::builder(PgPool::connect(database).await.unwrap(), kafka).lease(Duration::from_secs(2));
    let service = builder.consume("group", handlers, ()).build().await.unwrap();
    service.run_until(std::future::pending::<()>()).await.unwrap();
}

/// Starts itself as a child process, which takes the first branch, as often as that dies.
#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_kills_the_process_ends_dead_and_blames_no_other() {
    if let Ok(database) = env::var(DATABASE) {
        return victim(&database).await;
    }
    let world = World::on(Broker::mocked(), 1).await;
    let innocent = || (0..40).map(|n| step(n % 8, n));
    world
        .produce(innocent().take(4).chain([step("poison", 1), step("poison", 2)]).chain(innocent().skip(4)))
        .await;

    let mut command = Command::new(env::current_exe().unwrap());
    command
        .arg("a_message_that_kills_the_process")
        .env(DATABASE, &world.database.url)
        .env(BROKERS, &world.broker.servers);
    let (mut child, mut deaths) = (Process::start(&mut command), 0);
    eventually!({
        if !child.is_running() {
            assert_eq!(child.ended().await.code, Some(9));
            (child, deaths) = (Process::start(&mut command), deaths + 1);
        }
        world.count("effects").await == 40 && world.states().await == [Dead, Waiting]
    });
    assert_eq!(world.effects().await, keyed(innocent()));
    assert!(world.stored().await[0].error.as_ref().unwrap().contains("the process ended"));
    assert_eq!(deaths, 4, "once unrecorded, once beside others, and twice alone");
}
