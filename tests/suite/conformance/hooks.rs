//! A group's own way to read another producer's records.

use omnibox::{
    Group, HandlerError, HandlerResult, Incoming, ResultExt as _,
    admin::{Blocked, MessageState::*, Obstacle},
};

use super::World;
use crate::support::{Broker, Fault, Raw, Running, eventually, keyed, step};

/// Reads `id,type,version,key,n`.
fn read_line(record: &mut Incoming<'_>) -> HandlerResult {
    let line = String::from_utf8(record.payload().into())?;
    assert_ne!(line, "panic");
    let [id, event_type, version, key, n] = line.split(',').collect::<Vec<_>>()[..] else {
        return Err("five fields are needed".into());
    };
    record.set_id(id);
    record.set_event_type(event_type);
    record.set_version(version.parse()?);
    record.set_payload(serde_json::to_vec(&step(key, n.parse()?))?);
    Ok(())
}

fn line(text: &str) -> Raw {
    Raw::default().value(text)
}

async fn consume(world: &World, group: Group, succeeds: bool) -> Running {
    let handlers =
        world.handlers(move |_| if succeeds { Ok(()) } else { Err(HandlerError::permanent("no")) });
    Running::start(world.builder().consume(group, handlers, ())).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hook_supplies_everything_and_its_failures_stop_nothing() {
    let world = World::on(Broker::new(), 1).await;
    let lines =
        ["panic", "short", ",step,1,a,9", "9,step,0,a,9", "1,step,1,a,1", "1,step,1,a,1", "2,step,2,a,2"];
    world.broker.produce("steps", lines.map(line)).await;
    let service = consume(&world, world.settings().read_with(read_line), true).await;
    eventually!(world.broker.committed("steps", &world.group) == 7);
    assert_eq!((world.effects().await, service.stats.duplicates()), (keyed([step("a", 1)]), 1));

    let stored = world.stored().await;
    for (text, state, why) in [
        (lines[0], Dead, "hook panicked"),
        (lines[1], Dead, "five fields"),
        (lines[2], Dead, "an id is not empty"),
        (lines[3], Dead, "a version is a number"),
        (lines[6], Waiting, "version 2 of \"step\""),
    ] {
        let found = stored.iter().find(|message| message.record().value() == Some(text.as_bytes())).unwrap();
        assert!(found.state == state && found.error.as_ref().unwrap().contains(why), "{:?}", found.error);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hook_applies_to_checks_and_to_every_message_that_is_drained() {
    let world = World::new().await;
    let group = world.settings().read_with(read_line);
    let keyed_line = |text| Raw { key: Some("a".into()), ..line(text) };
    world.broker.produce("steps", ["1,step,1,a,1", "2,step,1,a,2", "short"].map(keyed_line)).await;
    let service = consume(&world, group.clone(), false).await;
    eventually!(world.stored().await.len() == 3);
    service.stop().await;

    let found = world.admin.check_handlers(group.clone(), &world.handlers(|_| Ok(()))).await.unwrap();
    assert!(
        matches!(&found[..], [Blocked { obstacle: Obstacle::Unreadable(why), .. }] if why.contains("five fields")),
        "{found:?}"
    );
    assert!(!format!("{found:?}").contains("five fields"));
    let _service = consume(&world, group, true).await;
    world.retry(world.stored().await[0].number).await;
    eventually!(world.count("effects").await == 2 && world.states().await == [Dead]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_keyless_message_is_not_stranded_when_a_new_hook_changes_its_id() {
    let world = World::new().await;
    world.broker.produce("steps", [line("1,step,1,a,1")]).await;
    let service = consume(&world, world.settings().read_with(|_| Err("broken".into())), true).await;
    eventually!(world.states().await == [Dead]);
    service.stop().await;

    let handlers = world.handlers(|step| if step.attempt() < 3 { Err("again".into()) } else { Ok(()) });
    let _service =
        Running::start(world.builder().consume(world.settings().read_with(read_line), handlers, ())).await;
    world.retry(world.stored().await[0].number).await;
    eventually!(world.count("effects").await == 1 && world.held_keys().await == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hook_supplies_the_source() {
    let world = World::new().await;
    world
        .broker
        .produce("steps", [step("shop", 1).raw().header("source", "spam"), step("spam", 1).raw()])
        .await;
    let group = world.settings().only_sources(["shop"]).read_with(|record| {
        record.set_source(String::from_utf8(record.key().unwrap_or_default().into())?);
        Ok(())
    });
    let service = consume(&world, group, true).await;
    eventually!((service.stats.handled(), service.stats.skipped()) == (1, 1));
    assert_eq!(world.effects().await, keyed([step("shop", 1)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_keyless_message_with_a_hooked_id_can_be_retried() {
    let world = World::new().await;
    world.broker.produce("steps", [line("1,step,1,a,1")]).await;
    let failing = consume(&world, world.settings().read_with(read_line), false).await;
    eventually!(world.states().await == [Dead]);
    failing.stop().await;
    world.retry(world.stored().await[0].number).await;
    let _service = consume(&world, world.settings().read_with(read_line), true).await;
    eventually!(world.count("effects").await == 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hook_that_reports_an_outage_has_its_message_wait_and_spends_nothing() {
    let (world, fault) = (World::new().await, Fault::default());
    let keyed_line = |text| Raw { key: Some("a".into()), ..line(text) };
    world.broker.produce("steps", ["1,step,1,a,1", "1,step,1,a,1", "2,step,1,a,2"].map(keyed_line)).await;
    let registry = fault.clone();
    let group = world.settings().read_with(move |record| {
        registry.check().transient()?;
        read_line(record)
    });
    let _service = consume(&world, group, true).await;
    eventually!(
        world.stored().await.len() == 3 && world.number("max(failures) FROM omnibox.messages").await > 3
    );
    assert!(world.stored().await.iter().all(|message| (message.state, message.attempts) == (Waiting, 0)));
    fault.mend();
    eventually!(world.stored().await.is_empty());
    assert_eq!(world.effects().await["a"], [1, 2], "the copy is known once its id can be read");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_id_that_a_hook_replaces_drops_nothing_while_the_hook_is_out() {
    let (world, fault) = (World::new().await, Fault::default());
    let of = |tenant: &str, n| step("a", n).raw().header("event_id", "1").header("tenant_id", tenant);
    let with_tenant = |out: Option<Fault>| {
        world.settings().read_with(move |record| {
            out.iter().try_for_each(Fault::check).transient()?;
            record.set_id(format!("{:?}{}", record.headers().get("tenant_id"), record.id()));
            Ok(())
        })
    };
    world.broker.produce("steps", [of("east", 1)]).await;
    let storing = consume(&world, with_tenant(None).land_only(), true).await;
    eventually!(world.stored().await.len() == 1);
    storing.stop().await;

    world.broker.produce("steps", [of("north", 2), of("south", 3), of("east", 1)]).await;
    let _service = consume(&world, with_tenant(Some(fault.clone())), true).await;
    eventually!(
        world.stored().await.len() == 4 && world.number("max(failures) FROM omnibox.messages").await > 2
    );
    fault.mend();
    eventually!(world.stored().await.is_empty());
    assert_eq!(world.effects().await["a"], [1, 2, 3]);
}
