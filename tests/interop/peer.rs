//! Runs other systems' programs.

use std::process::Command;

use serde_json::Value;

use crate::{World, process::Process, provided};

/// One of the Python programs in `peers/`, on this world's topic.
pub(crate) fn python(name: &str, world: &World) -> Command {
    on_topic(Command::new(provided("OMNIBOX_TEST_PYTHON")), &format!("{name}.py"), world)
}

/// One of the Java programs in `peers/`, on this world's topic.
pub(crate) fn java(name: &str, world: &World) -> Command {
    on_topic(jvm(&["OMNIBOX_TEST_PEER_JARS"]), &format!("{name}.java"), world)
}

fn on_topic(mut command: Command, file: &str, world: &World) -> Command {
    command.arg(format!("{}/tests/interop/peers/{file}", env!("CARGO_MANIFEST_DIR")));
    command.args([&world.broker.servers, &world.broker.on_broker("steps")]);
    command
}

/// One of Kafka's own programs, with Debezium on its class path.
pub(crate) fn kafka_program(class: &str) -> Command {
    let mut command = jvm(&["OMNIBOX_TEST_KAFKA_JARS", "OMNIBOX_TEST_PEER_JARS"]);
    command.arg(class);
    command
}

/// Java, with the jars that these variables name.
fn jvm(jars: &[&str]) -> Command {
    let mut command = Command::new("kafka-class");
    command.env("OMNIBOX_TEST_KAFKA_JARS", Vec::from_iter(jars.iter().copied().map(provided)).join(":"));
    command
}

/// Runs a peer to its end, and returns the JSON that it printed.
pub(crate) async fn report(peer: &mut Command) -> Vec<Value> {
    let lines = Process::run(peer).await.success().stdout;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
