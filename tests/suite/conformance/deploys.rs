//! Old and new binaries in one group.

use omnibox::{
    Draft, Handlers, On,
    admin::{MessageState::*, Obstacle},
};

use super::{Db, World};
use crate::support::{Step, Stride, eventually, keyed, step};

/// What a release adds.
#[derive(Clone, Copy)]
enum Change {
    Version,
    Type,
}

impl Change {
    fn old_binary(self, world: &World) -> Handlers<(), Db> {
        // Even a binary that ignores the rest must leave alone what a newer one handles.
        world.handlers(|_| Ok(())).ignore_rest("steps")
    }

    fn new_binary(self, world: &World) -> Handlers<(), Db> {
        match self {
            Self::Version => Handlers::new()
                .handle_in_transaction(On::<Stride>::event("steps"), |event, tx, _| {
                    Box::pin(async move { Ok(step(&event.key, event.number).apply(tx).await?) })
                }),
            Self::Type => world
                .handlers(|_| Ok(()))
                .handle_in_transaction(On::<Step>::version("steps", "leap", 1), |event, tx, _| {
                    Box::pin(async move { Ok(event.apply(tx).await?) })
                }),
        }
    }

    /// Every third event of a key is of the new kind.
    fn events(self, numbers: std::ops::Range<i64>) -> Vec<Draft> {
        let draft = |Step { key, n }| match self {
            _ if n % 3 != 1 => Draft::new(&step(key, n)),
            Self::Version => Draft::new(&Stride { key, number: n }),
            Self::Type => Draft::json("steps", "leap", 1, &step(&key, n)).map(|draft| draft.key(key)),
        };
        steps(numbers).map(|step| draft(step).unwrap()).collect()
    }
}

fn steps(numbers: std::ops::Range<i64>) -> impl Iterator<Item = Step> {
    numbers.flat_map(|n| (0..8).map(move |key| step(key, n)))
}

/// Consumers first, then the producer; then a rollback, and the release again.
async fn consumers_first(change: Change) {
    let world = World::new().await;
    let _relay = world.relay().await;
    let old = world.consume(change.old_binary(&world)).await;
    let new = world.consume(change.new_binary(&world)).await;
    world.publish(change.events(0..9)).await;
    eventually!(world.count("effects").await == 72);

    new.stop().await;
    world.publish(change.events(9..12)).await;
    eventually!(world.count("effects").await == 80 && world.stored().await.len() == 16);
    assert!(world.stored().await.iter().all(|message| (message.state, message.attempts) == (Waiting, 0)));

    let new = world.consume(change.new_binary(&world)).await;
    eventually!(world.count("effects").await == 96);
    assert_eq!(world.effects().await, keyed(steps(0..12)));
    assert_eq!(old.stats.failures() + new.stats.failures() + old.stats.skipped(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_version_survives_mixed_binaries_and_a_rollback() {
    consumers_first(Change::Version).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_type_survives_mixed_binaries_and_a_rollback() {
    consumers_first(Change::Type).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_version_that_is_published_first_waits_and_what_is_behind_it_migrates_when_it_runs() {
    let world = World::new().await;
    let _relay = world.relay().await;
    let old = world.consume(Change::Version.old_binary(&world)).await;
    world.publish(Change::Version.events(0..6)).await;
    eventually!(world.count("effects").await == 8 && world.states().await == [Waiting; 40]);
    old.stop().await;

    let _new = world.consume(Change::Version.new_binary(&world)).await;
    eventually!(world.count("effects").await == 48);
    assert_eq!(world.effects().await, keyed(steps(0..6)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_type_that_is_published_first_is_kept_for_a_replay() {
    let world = World::new().await;
    let _relay = world.relay().await;
    let old = world.consume(world.handlers(|_| Ok(()))).await;
    world.publish(Change::Type.events(0..6)).await;
    eventually!(world.count("effects").await == 32 && world.states().await == [Unhandled; 16]);

    let _new = world.consume(Change::Type.new_binary(&world)).await;
    for message in world.stored().await {
        world.retry(message.number).await;
    }
    eventually!(world.count("effects").await == 48);
    assert!(world.effects().await.values().all(|numbers| *numbers == [0, 2, 3, 5, 1, 4]));
    assert_eq!(old.stats.failures(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_that_is_gone_for_good_can_be_forgotten() {
    let world = World::new().await;
    drop(
        world.builder().consume(world.settings(), Change::Type.new_binary(&world), ()).build().await.unwrap(),
    );
    let (_relay, handlers) = (world.relay().await, Change::Type.old_binary(&world));
    let service = world.consume(handlers.clone()).await;
    world.publish(Change::Type.events(0..3)).await;
    eventually!(world.states().await == [Waiting; 16]);

    world.admin.forget_other_routes(&world.group, &handlers).await.unwrap();
    eventually!((service.stats.handled(), service.stats.skipped()) == (16, 8));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_check_before_a_deploy_reports_what_would_fail_and_changes_nothing() {
    let world = World::new().await;
    let stride = |key: &str, value: &str| step(key, 1).raw().header("schema_version", "2").value(value);
    let records = [
        stride("fine", r#"{"key": "fine", "number": 1}"#),
        step("fine", 2).raw(),
        stride("wrong", r#"{"key": "wrong", "number": "secret"}"#),
        step("future", 1).raw().header("schema_version", "3"),
        step("stray", 1).raw().header("event_type", "stray"),
    ];
    world.broker.produce("steps", records).await;
    let old = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.stored().await.len() == 5);
    old.stop().await;
    let before = (format!("{:?}", world.stored().await), world.count("omnibox.routes").await);

    let found = world.admin.check_handlers(&world.group, &Change::Version.new_binary(&world)).await.unwrap();
    assert_eq!(found.len(), 3, "{found:?}");
    for omnibox::admin::Blocked { message, obstacle, .. } in found {
        let text = obstacle.to_string();
        match (message.record().key().unwrap(), obstacle) {
            (b"wrong", Obstacle::Undecodable(_)) => {
                assert!(text.contains("number") && !text.contains("secret"), "{text}")
            }
            (b"future", Obstacle::UnknownVersion) | (b"stray", Obstacle::UnknownType) => {}
            other => panic!("{other:?}"),
        }
    }
    assert_eq!((format!("{:?}", world.stored().await), world.count("omnibox.routes").await), before);
    assert_eq!(world.count("effects").await, 0);
}
