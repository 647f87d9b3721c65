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
    provided,
    support::{Running, eventually},
    witness::Witness,
    world,
};

/// What a connector sets beyond the defaults, and the key and type that a handler then gets.
struct Case {
    lines: &'static str,
    key: &'static str,
    event_type: &'static str,
}

const CASES: [Case; 3] = [
    // A key is never unwrapped, and no header has the type.
    Case {
        lines: "",
        key: r#"{"schema":{"type":"string","optional":false},"payload":"a"}"#,
        event_type: "steps",
    },
    Case {
        lines: "key.converter=org.apache.kafka.connect.json.JsonConverter
            key.converter.schemas.enable=false
            value.converter=org.apache.kafka.connect.json.JsonConverter
            value.converter.schemas.enable=false",
        key: r#""a""#,
        event_type: "steps",
    },
    Case {
        lines: "key.converter=org.apache.kafka.connect.storage.StringConverter
            transforms.outbox.table.fields.additional.placement=type:header:eventType
            transforms.outbox.table.expand.json.payload=true",
        key: "a",
        event_type: "step",
    },
];

/// An outbox table, and a group on the topic that its rows are routed to.
struct Route {
    case: Case,
    aggregate: String,
    expected: Vec<Value>,
    witness: Witness,
    _service: Running,
    world: World,
}

impl Route {
    async fn new(case: Case) -> Self {
        let (world, witness) = (world().await, Witness::default());
        let columns = "id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT NULL, type text, payload jsonb";
        world.execute(format!("CREATE TABLE outbox ({columns})")).await;
        // The router names the topic after the aggregate's type.
        let aggregate = format!("{}walk", world.broker.prefix);
        let kafka = world.broker.kafka().map_topic("steps", format!("outbox.event.{aggregate}"));
        let builder = Omnibox::builder(world.pool.clone(), kafka);
        let _service = Running::start(builder.consume(world.settings(), witness.handlers(), ())).await;
        Self { case, aggregate, expected: Vec::new(), witness, _service, world }
    }

    async fn insert(&mut self, n: i64) {
        let (id, payload) = (Uuid::new_v4(), json!({"key": "a", "n": n, "note": "\"é\"\n"}));
        let row = format!("'{id}', '{}', 'a', 'step', '{payload}'", self.aggregate);
        self.world.execute(format!("INSERT INTO outbox VALUES ({row})")).await;
        let Case { key, event_type, .. } = self.case;
        self.expected
            .push(json!({"id": id, "key": key, "type": event_type, "version": 1, "payload": payload}));
    }

    async fn assert_all_arrive(&self, worker: &mut Process) {
        eventually!(self.witness.seen().len() >= self.expected.len() || !worker.is_running());
        assert_eq!(self.witness.seen(), self.expected);
        assert!(self.world.stored().await.is_empty());
    }

    fn connector(&self) -> String {
        let database = self.world.pool.connect_options();
        let url = sqlx::ConnectOptions::to_url_lossy(&*database);
        format!(
            "name={name}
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
            lines = self.case.lines,
        )
    }
}

/// Starts a worker with the JSON converter, as Kafka ships it. One serves all routes, because it is slow to start.
fn start_worker(routes: &[Route], folder: &TempDir) -> Process {
    let worker = format!(
        "bootstrap.servers={}
        listeners=http://127.0.0.1:0
        key.converter=org.apache.kafka.connect.json.JsonConverter
        value.converter=org.apache.kafka.connect.json.JsonConverter
        offset.storage.file.filename=offsets
        # Spares it a scan of every class.
        plugin.discovery=service_load",
        provided("KAFKA_BROKERS")
    );
    let mut command = kafka_program("org.apache.kafka.connect.cli.ConnectStandalone");
    for (number, text) in [worker].into_iter().chain(routes.iter().map(Route::connector)).enumerate() {
        let file = folder.path().join(format!("{number}.properties"));
        fs::write(&file, text).unwrap();
        command.arg(file);
    }
    Process::start(command.current_dir(folder))
}

#[tokio::test(flavor = "multi_thread")]
async fn we_read_what_the_router_sends_from_its_snapshot_and_from_the_log() {
    let (mut routes, folder) = (Vec::new(), TempDir::new().unwrap());
    for case in CASES {
        routes.push_mut(Route::new(case).await).insert(0).await;
    }
    let mut worker = start_worker(&routes, &folder);
    for route in &mut routes {
        route.assert_all_arrive(&mut worker).await;
        route.insert(1).await;
        // A service empties the table as it goes, which must send nothing.
        route.world.execute("DELETE FROM outbox").await;
        route.insert(2).await;
        route.assert_all_arrive(&mut worker).await;
    }
}
