//! The table "Access rights" of docs/kafka.md. Each test has a user of its own, who starts with no rights.

use std::fs;

use omnibox::{
    Builder, Kafka, Omnibox, Topic,
    admin::{Queue, Rewind, Severity},
    transport::kafka::Sasl,
};

use crate::{
    World, doctor,
    login::{PASSWORD, listener, run_tool},
    provided,
    support::{PATIENCE, Running, eventually, step},
    world,
};

struct User(&'static str);

impl User {
    fn kafka(&self, world: &World) -> Kafka {
        let login = Sasl::plain(self.0, PASSWORD);
        Kafka::new(listener("SASL_PLAINTEXT")).sasl(login).topic_prefix(&world.broker.prefix)
    }

    fn builder(&self, world: &World) -> Builder<sqlx::Postgres> {
        Omnibox::builder(world.pool.clone(), self.kafka(world))
    }

    /// Grants each operation on each resource.
    async fn grant(&self, operations: &[&str], resources: &[&str]) {
        let principal = format!("User:{}", self.0);
        let operations = operations.iter().flat_map(|operation| ["--operation", operation]);
        let arguments = ["--add", "--allow-principal", &principal].into_iter().chain(operations);
        run_tool("AclCommand", arguments.chain(resources.iter().copied())).await;
    }

    /// What the broker has logged of the requests that it refused this user.
    fn denials(&self) -> Vec<String> {
        let log = fs::read_to_string(format!("{}/1/log", provided("OMNIBOX_TEST_KAFKA_FOLDER"))).unwrap();
        let denied = format!("User:{} is Denied", self.0);
        log.lines().filter(|line| line.contains(&denied)).map(Into::into).collect()
    }

    fn is_denied(&self, what: &str) -> bool {
        self.denials().iter().any(|line| line.contains(what))
    }
}

/// This topic and the world's group, as `User::grant` takes them.
fn resources(world: &World, topic: &str) -> (String, String) {
    (format!("--topic={}", world.broker.on_broker(topic)), format!("--group={}", world.group))
}

#[tokio::test(flavor = "multi_thread")]
async fn the_listed_rights_are_all_that_a_service_asks_for() {
    let (world, user) = (world().await, User("service"));
    let (topic, group) = resources(&world, "steps");
    user.grant(&["Write", "DescribeConfigs"], &[&topic]).await;
    user.grant(&["Read"], &[&topic, &group]).await;
    let (admin, kafka) = (&world.admin, || user.kafka(&world));

    world.publish([&step("a", 1)]).await;
    let builder = user.builder(&world).topic(Topic::new("steps")).relay();
    let service = Running::start(builder.consume(world.settings(), world.handlers(|_| Ok(())), ())).await;
    eventually!(world.broker.committed("steps", &world.group) == 1);
    assert_eq!(doctor(&world, kafka()).await, doctor(&world, world.broker.kafka()).await);
    assert_eq!(admin.prune_marks(&world.group, kafka()).await.unwrap(), 0);

    let queue = Queue::group(&world.group);
    admin.pause(&queue).await.unwrap();
    assert!(admin.wait_for_stop(&queue, PATIENCE).await.unwrap().is_empty());
    assert_eq!(admin.lag(&world.group, kafka()).await.unwrap()[0].records, 0);
    let rewind = Rewind::to(chrono::DateTime::UNIX_EPOCH + chrono::Days::new(1));
    let rewound = admin.rewind(&world.group, kafka(), rewind).await.unwrap();
    assert!(rewound.marks == 1 && rewound.reaches_back_to.is_some(), "{rewound:?}");
    assert_eq!(admin.lag(&world.group, kafka()).await.unwrap()[0].records, 1);
    admin.resume(&queue).await.unwrap();
    eventually!(world.effects().await["a"] == [1, 1]);

    service.stop().await;
    assert_eq!(user.denials(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_waits_for_each_right_and_loses_nothing() {
    let (world, user) = (world().await, User("stranger"));
    let (topic, group) = resources(&world, "steps");

    world.publish([&step("a", 1)]).await;
    let relay = Running::start(user.builder(&world).relay()).await;
    eventually!(user.is_denied("resource = Topic:"));
    assert_eq!(relay.stats.relayed(), 0);
    user.grant(&["Write"], &[&topic]).await;
    assert_eq!(world.delivered(1)["a"], [1]);

    let builder = user.builder(&world).consume(world.settings(), world.handlers(|_| Ok(())), ());
    let _consumer = Running::start(builder).await;
    eventually!(user.is_denied("resource = Group:"));
    user.grant(&["Read"], &[&group]).await;
    eventually!(user.is_denied("operation = READ from host = 127.0.0.1 on resource = Topic:"));
    assert_eq!(world.count("effects").await, 0);
    user.grant(&["Read"], &[&topic]).await;
    eventually!(world.count("effects").await == 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_topic_needs_create_and_its_settings_describe_configs() {
    let (world, user) = (world().await, User("creator"));
    let (topic, _) = resources(&world, "declared");
    user.grant(&["Write"], &[&topic]).await;
    let builder = user.builder(&world).topic(Topic::new("declared").partitions(2));
    let _service = Running::start(builder.relay()).await;
    eventually!(user.is_denied("operation = CREATE"));
    assert!(world.broker.leaders("declared").is_empty());
    user.grant(&["Create"], &[&topic]).await;
    eventually!(world.broker.leaders("declared") == [1, 1]);

    let with_every_right = doctor(&world, world.broker.kafka()).await;
    let mut findings = doctor(&world, user.kafka(&world)).await;
    let more = Vec::from_iter(findings.extract_if(.., |finding| !with_every_right.contains(finding)));
    let [warning] = &more[..] else { panic!("{more:#?}") };
    assert_eq!((warning.severity, &*warning.cure), (Severity::Warning, "grant DescribeConfigs on it"));
    assert_eq!(findings, with_every_right);
}
