//! The broker's listeners and users. `broker.properties` sets them up.

use crate::{peer::kafka_program, process::Process, provided};

/// Every user's. SCRAM's messages give a meaning to the comma and to the equals sign.
pub(crate) const PASSWORD: &str = "pass,word=";

/// The address of a listener.
pub(crate) fn listener(name: &str) -> String {
    provided(&format!("KAFKA_BROKERS_{name}"))
}

pub(crate) async fn add_scram_user(name: &str, mechanism: &str) {
    let credential = format!("{mechanism}=[password={PASSWORD}]");
    run_tool("ConfigCommand", ["--alter", "--user", name, "--add-config", &credential]).await;
}

/// Runs one of Kafka's tools with every right.
pub(crate) async fn run_tool(class: &str, arguments: impl IntoIterator<Item = &str>) {
    let mut command = kafka_program(&format!("org.apache.kafka.tools.{class}"));
    Process::run(command.args(["--bootstrap-server", &listener("PLAINTEXT")]).args(arguments))
        .await
        .success();
}
