//! The real omni-box package: in both directions, and taking over from it.

use std::process::Command;

use omnibox::transport::kafka::Format;
use serde_json::json;

use crate::{
    World,
    peer::{python, report},
    process::{Process, omnibox},
    send,
    support::{Raw, eventually, step},
    world,
};

fn service(world: &World, arguments: &str) -> Command {
    let mut command = python("omni_box_service", world);
    command.args([&world.group, &world.database.url]).args(arguments.split(' '));
    command
}

#[tokio::test(flavor = "multi_thread")]
async fn we_read_what_omni_box_writes() {
    let world = world().await;
    report(&mut service(&world, "publish")).await;
    let _service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.broker.committed("steps", &world.group) == 3);
    assert_eq!(world.effects().await["a"], [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn omni_box_reads_what_we_write() {
    let (world, mut expected) = (world().await, Vec::new());
    for (format, n) in [Format::Bare, Format::OmniBoxVersioned, Format::OmniBoxEnvelope].into_iter().zip(0..)
    {
        expected.push(json!({
            "message_id": send(&world, format, n).await, "event_type": "step", "schema_version": "2.0.0",
            "correlation_id": "c1", "payload": {"key": "a", "n": n},
        }));
    }
    assert_eq!(report(&mut service(&world, "consume 3")).await, expected);
}

/// omni-box applies steps 0 to 2, and is killed before it commits the last one's offset. Returns what the
/// import says.
async fn take_over(record: impl Fn(i64) -> Raw) -> String {
    let world = world().await;
    world.broker.produce("steps", (0..5).map(record)).await;
    assert_eq!(Process::run(&mut service(&world, "die-at 3")).await.code, None);
    assert_eq!((world.count("effects").await, world.broker.committed("steps", &world.group)), (3, 2));

    let arguments = format!("import omni-box --group {} --topic-prefix {}", world.group, world.broker.prefix);
    let mut import = omnibox(&world.database.url, &arguments);
    let said = Process::run(&mut import).await.success().stdout;
    assert_eq!(Process::run(&mut import).await.success().stdout, said);
    let service = world.consume(world.handlers(|_| Ok(()))).await;
    eventually!(world.broker.committed("steps", &world.group) == 5);
    assert_eq!((&world.effects().await["a"], service.stats.duplicates()), (&vec![0, 1, 2, 3, 4], 1));
    said.replace(&world.group, "group")
}

#[tokio::test(flavor = "multi_thread")]
async fn no_effect_happens_twice_for_a_record_with_an_id() {
    assert_eq!(take_over(|n| step("a", n).raw()).await, "completed rows marked for group `group`: 3\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_effect_happens_twice_for_a_record_without_one() {
    let said =
        take_over(|n| Raw { headers: Vec::new(), ..step("a", n).raw() }.header("event_type", "step")).await;
    assert!(said.ends_with("call `steps`\n"), "{said}");
}
