//! The tests that need Python or OpenSSL. Run them with `scripts/check-interop`.

mod cloudevents;
mod omni_box;
mod security;

#[allow(dead_code)]
#[path = "../suite/programs/process.rs"]
mod process;
#[allow(dead_code, unused_imports)]
#[path = "../suite/support/mod.rs"]
mod support;

use std::process::Command;

use omnibox::{Omnibox, transport::kafka::Format};
use serde_json::Value;

use self::{
    process::Process,
    support::{Broker, Running, eventually},
};

type World = support::World<sqlx::Postgres>;

/// Topic `steps` has one partition, and the group is `group`.
async fn world() -> World {
    World::on(Broker::mocked(), 1).await
}

fn provided(variable: &str) -> String {
    std::env::var(variable).expect("run these tests with `scripts/check-interop`")
}

/// One of the programs in `peers/`.
fn peer(name: &str) -> Command {
    let mut command = Command::new(provided("OMNIBOX_TEST_PYTHON"));
    command.arg(format!("{}/tests/interop/peers/{name}.py", env!("CARGO_MANIFEST_DIR")));
    command
}

/// Runs a peer to its end, and returns the JSON that it printed.
async fn report(peer: &mut Command) -> Vec<Value> {
    let lines = Process::run(peer).await.success().stdout;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Relays step `n` in this format, and returns its id.
async fn send(world: &World, format: Format, n: i64) -> String {
    let id = uuid::Uuid::now_v7();
    let row = format!(
        r#"'{id}', 'steps', 'step', 2, 'a', '2024-05-06T07:08:09Z', '{{"correlation_id": "c1"}}', '{{"key": "a", "n": {n}}}'"#
    );
    let columns = "event_id, topic, event_type, version, key, occurred_at, headers, payload";
    world.execute(format!("INSERT INTO omnibox.log ({columns}) VALUES ({row})")).await;
    let relay =
        Running::start(Omnibox::builder(world.pool.clone(), world.broker.kafka().format(format)).relay())
            .await;
    eventually!(relay.stats.relayed() == 1);
    relay.stop().await;
    id.to_string()
}
