//! Erasing a key that tenants share, and what a rewind then brings back.

use omnibox::{
    Draft, Error, ResultExt as _,
    admin::{Queue, Rewind},
};

use super::World;
use crate::support::{Running, eventually, step};

fn of(tenant: &str, n: i64) -> Draft {
    Draft::new(&step("1001", n)).unwrap().tenant_id(tenant)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_two_tenants_have_is_erased_only_for_the_one_that_is_named_or_for_all() {
    let world = World::new().await;
    let handlers = world.handlers(|_| Err("no").permanent());
    let service = Running::start(world.builder().relay().consume(world.settings(), handlers, ())).await;
    let later = |draft: Draft| draft.delay(std::time::Duration::from_hours(1));
    world
        .publish([
            of("north", 1),
            of("south", 2),
            of("south", 3),
            later(of("north", 4)),
            later(of("south", 5)),
        ])
        .await;
    eventually!(world.stored().await.len() == 3);
    service.stop().await;

    let refused = world.admin.erase("steps", "1001").await;
    assert!(
        matches!(&refused, Err(Error::Refused(why)) if why.contains(r#"["north", "south"]"#)),
        "{refused:?}"
    );
    let planned = world.admin.dry_run().erase_for_all_tenants("steps", "1001").await.unwrap();
    assert_eq!((planned.events, planned.delayed_events, planned.stored_messages), (3, 2, 3));
    let erased = world.admin.erase_for_tenant("steps", "1001", "south").await.unwrap();
    assert_eq!((erased.events, erased.delayed_events, erased.stored_messages), (2, 1, 2));
    let erased = world.admin.erase("steps", "1001").await.unwrap();
    assert_eq!((erased.events, erased.delayed_events, erased.stored_messages), (1, 1, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rewind_does_not_bring_an_erased_key_back() {
    let (world, records) = (World::new().await, 4);
    let _service =
        Running::start(world.builder().relay().consume(world.settings(), world.handlers(|_| Ok(())), ()))
            .await;
    world.publish([of("north", 1), of("south", 2), Draft::new(&step("other", 3)).unwrap()]).await;
    eventually!(world.broker.committed("steps", &world.group) == records - 1);
    world.admin.erase_for_tenant("steps", "1001", "south").await.unwrap();
    // Where the log is another service's, nothing tells who has the key.
    world.execute("DELETE FROM omnibox.log WHERE position = 1").await;
    world.admin.erase("steps", "1001").await.unwrap();
    world.publish([of("south", 4)]).await;
    eventually!(world.broker.committed("steps", &world.group) == records);
    world.admin.prune_marks(&world.group, world.broker.kafka()).await.unwrap();

    let group = Queue::group(&world.group);
    world.pause(&group).await;
    world.admin.rewind(&world.group, world.broker.kafka(), Rewind::to_start()).await.unwrap();
    world.execute("DELETE FROM effects").await;
    world.admin.resume(&group).await.unwrap();
    world.expect([step("1001", 1), step("other", 3), step("1001", 4)]).await;
    eventually!(world.count("omnibox.marks").await == records);
    world.check_effects().await;
}
