//! Taking over from omni-box. `tests/interop` does it with the real package.

use omnibox::{
    Error, HandlerError, Handlers, On,
    admin::{Imported, OmniBoxInbox},
};

use super::World;
use crate::support::{Broker, Raw, Step, eventually, keyed, step};

async fn with_inbox(broker: Broker) -> World {
    let world = World::on(broker, 1).await;
    let time = if world.database.url.starts_with("sqlite") { "text" } else { "timestamptz" };
    let columns = format!("message_id text, consumer_group text, status text, completed_at {time}");
    world.execute(format!("CREATE TABLE inbox_events ({columns})")).await;
    world
}

async fn add_row(world: &World, id: &str, status: &str, days_ago: i64) {
    let time = (chrono::Utc::now() - chrono::Duration::days(days_ago)).to_rfc3339();
    world.execute(format!("INSERT INTO inbox_events VALUES ('{id}', 'old', '{status}', '{time}')")).await;
}

async fn import(world: &World) -> omnibox::Result<Imported> {
    world
        .admin
        .import_omni_box(&world.group, &OmniBoxInbox::new("old").topics_as_in(world.broker.kafka()))
        .await
}

/// As Debezium sends it: omni-box does not know this header for an id.
fn known_by_place(step: Step) -> Raw {
    let Raw { key, value, .. } = step.raw();
    Raw { key, value, ..Raw::default() }.header("id", step.n.to_string()).header("event_type", "step")
}

/// omni-box has handled steps 1 and 2, which follow step 0 on the broker.
async fn take_over(
    handlers: impl FnOnce(&World) -> Handlers<(), super::Db>,
) -> (World, crate::support::Running) {
    let mut broker = Broker::new();
    broker.prefix += "live.";
    let world = with_inbox(broker).await;
    let records =
        [step("a", 0).raw(), step("a", 1).raw(), known_by_place(step("a", 2)), known_by_place(step("a", 3))];
    world.broker.produce("steps", records).await;
    let place = |offset| format!("{}steps:0:{offset}", world.broker.prefix);
    add_row(&world, "a-1", "completed", 2).await;
    add_row(&world, &place(2), "completed", 0).await;
    // Completed before its record was sent, so it is of an earlier topic of this name.
    add_row(&world, &place(3), "completed", 2).await;
    let imported = import(&world).await.unwrap();
    assert_eq!((imported.rows, Vec::from_iter(&imported.topics)), (3, vec![&"steps".to_owned()]));
    assert_eq!(import(&world).await.unwrap(), imported);
    let service = world.consume(handlers(&world)).await;
    eventually!(world.broker.committed("steps", &world.group) == 4);
    (world, service)
}

#[tokio::test(flavor = "multi_thread")]
async fn what_omni_box_completed_has_no_effect_again() {
    let (world, service) = take_over(|world| world.handlers(|_| Ok(()))).await;
    assert_eq!((world.effects().await, service.stats.duplicates()), (keyed([step("a", 0), step("a", 3)]), 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn nor_does_it_reach_a_handler_without_a_transaction() {
    let handlers = Handlers::new().handle(On::<Step>::event("steps"), |_, _| async { Ok(()) });
    let (_world, service) = take_over(|_| handlers).await;
    assert_eq!((service.stats.handled(), service.stats.duplicates()), (2, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn nor_is_it_stored_behind_a_failure() {
    let (world, _service) = take_over(|world| world.handlers(|_| Err(HandlerError::permanent("no")))).await;
    assert!(world.stored().await.iter().map(|message| message.event_id()).eq(["a-0", "3"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn imported_marks_are_pruned_like_any_other() {
    let world = with_inbox(Broker::new()).await;
    add_row(&world, "old", "completed", 30).await;
    add_row(&world, "recent", "completed", 1).await;
    import(&world).await.unwrap();
    let _registered =
        world.builder().consume(world.settings(), world.handlers(|_| Ok(())), ()).build().await.unwrap();
    world.admin.prune_marks(&world.group, world.broker.kafka()).await.unwrap();
    assert_eq!(world.count("omnibox.marks").await, 1);
}

#[tokio::test]
async fn a_large_inbox_is_imported_whole() {
    let world = with_inbox(Broker::mocked()).await;
    let numbers = "WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 5003)";
    add_row(&world, "id-", "completed", 0).await;
    let rows = "SELECT message_id || n, consumer_group, status, completed_at FROM up, inbox_events";
    world.execute(format!("{numbers} INSERT INTO inbox_events {rows}")).await;
    assert_eq!((import(&world).await.unwrap().rows, world.count("omnibox.marks").await), (5004, 5004));
}

#[tokio::test]
async fn an_unfinished_inbox_or_a_wrong_name_is_refused() {
    let world = with_inbox(Broker::mocked()).await;
    assert!(import(&world).await.unwrap_err().to_string().contains("no rows of consumer group \"old\""));
    for (id, status) in [("1", "completed"), ("2", "pending"), ("3", "pending"), ("4", "failed")] {
        add_row(&world, id, status, 0).await;
    }
    assert!(import(&world).await.unwrap_err().to_string().contains("1 failed and 2 pending rows"));
    assert_eq!(world.count("omnibox.marks").await, 0);

    let inbox = OmniBoxInbox::new("old").table("inbox_events\" --");
    assert!(matches!(world.admin.import_omni_box("new", &inbox).await, Err(Error::Setup(_))));
}
