//! Debezium's outbox router under Kafka Connect, reading a table beside omnibox's own.

use std::fs;

use omnibox::Omnibox;
use serde_json::{Value, json};
use tempfile::TempDir;
use uuid::Uuid;

use crate::{
    World,
    peer::kafka_program,
    process::Process,
    support::{Running, eventually},
    witness::Witness,
    world,
};

/// Starts a worker with the JSON converter, as Kafka ships it, and a connector with these further lines.
fn connect(world: &World, folder: &TempDir, lines: &str) -> Process {
    let worker = format!(
        "bootstrap.servers={}
        listeners=http://127.0.0.1:0
        key.converter=org.apache.kafka.connect.json.JsonConverter
        value.converter=org.apache.kafka.connect.json.JsonConverter
        offset.storage.file.filename=offsets
        # Spares it a scan of every class.
        plugin.discovery=service_load",
        world.broker.servers
    );
    let database = world.pool.connect_options();
    let url = sqlx::ConnectOptions::to_url_lossy(&*database);
    let connector = format!(
        "name=outbox
        connector.class=io.debezium.connector.postgresql.PostgresConnector
        database.hostname={host}
        database.port={port}
        database.user={user}
        database.password={password}
        database.dbname={name}
        plugin.name=pgoutput
        slot.name={name}
        topic.prefix={name}
        table.include.list=public.outbox
        transforms=outbox
        transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
        {lines}",
        host = database.get_host(),
        port = database.get_port(),
        user = database.get_username(),
        password = url.password().unwrap(),
        name = database.get_database().unwrap(),
    );
    let mut command = kafka_program("org.apache.kafka.connect.cli.ConnectStandalone");
    for (file, text) in [("worker.properties", worker), ("connector.properties", connector)] {
        fs::write(folder.path().join(file), text).unwrap();
        command.arg(file);
    }
    Process::start(command.current_dir(folder))
}

/// Has Debezium send step 0 from its snapshot, and steps 1 and 2 from the write-ahead log. The handler must get
/// each with its row's id, and with this key and type.
async fn routes(lines: &str, key: &str, event_type: &str) {
    let (world, witness, folder) = (world().await, Witness::default(), TempDir::new().unwrap());
    let columns = "id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT NULL, type text, payload jsonb";
    world.execute(format!("CREATE TABLE outbox ({columns})")).await;
    // The router names the topic after the aggregate's type.
    let aggregate = format!("{}walk", world.broker.prefix);
    let insert = async |n: i64, then: &str| -> Value {
        let (id, payload) = (Uuid::new_v4(), json!({"key": "a", "n": n, "note": "\"é\"\n"}));
        let row = format!("'{id}', '{aggregate}', 'a', 'step', '{payload}'");
        world.execute(format!("INSERT INTO outbox VALUES ({row}); {then}")).await;
        json!({"id": id, "key": key, "type": event_type, "version": 1, "payload": payload})
    };
    let kafka = world.broker.kafka().map_topic("steps", format!("outbox.event.{aggregate}"));
    let builder = Omnibox::builder(world.pool.clone(), kafka);
    let service = Running::start(builder.consume(world.settings(), witness.handlers(), ())).await;

    let mut expected = vec![insert(0, "").await];
    let mut worker = connect(&world, &folder, lines);
    eventually!(service.stats.handled() == 1 || !worker.is_running());
    // A service empties the table as it goes, which must send nothing.
    expected.extend([insert(1, "DELETE FROM outbox").await, insert(2, "").await]);
    eventually!(service.stats.handled() == 3 || !worker.is_running());
    assert_eq!(witness.seen(), expected);
    assert!(world.stored().await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn we_read_what_the_router_writes_by_default() {
    // A key is never unwrapped, and no header has the type.
    routes("", r#"{"schema":{"type":"string","optional":false},"payload":"a"}"#, "steps").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn we_read_a_type_in_a_header_and_an_expanded_payload() {
    let lines = "key.converter=org.apache.kafka.connect.storage.StringConverter
        transforms.outbox.table.fields.additional.placement=type:header:eventType
        transforms.outbox.table.expand.json.payload=true";
    routes(lines, "a", "step").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn we_read_a_payload_in_a_string_with_no_schema() {
    let lines = "key.converter=org.apache.kafka.connect.json.JsonConverter
        key.converter.schemas.enable=false
        value.converter=org.apache.kafka.connect.json.JsonConverter
        value.converter.schemas.enable=false";
    routes(lines, r#""a""#, "steps").await;
}
