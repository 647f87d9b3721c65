//! Settings from `OMNIBOX_*` variables.

use std::time::Duration;

use omnibox::{
    Error, Group, Kafka, Omnibox, Retry, Settings, Topic,
    transport::kafka::{Format, Sasl, Tls},
};

use super::World;

fn read(lines: &str) -> omnibox::Result<Settings> {
    Settings::from_vars(lines.lines().map(|line| line.trim_start().split_once('=').unwrap()))
}

#[test]
fn variables_mean_what_the_setters_do() {
    let settings = read(
        "OMNIBOX_CONCURRENCY=4
         OMNIBOX_HANDLER_TIMEOUT=1m 30s
         OMNIBOX_RETRY_ATTEMPTS= 7
         OMNIBOX_RETRY_DELAYS=250ms .. 2 hours
         OMNIBOX_KAFKA_BROKERS=a:1,b:2
         OMNIBOX_KAFKA_TOPIC_PREFIX=prod.
         OMNIBOX_KAFKA_TOPIC_MAP=a=b, c = d
         OMNIBOX_KAFKA_FORMAT=CloudEvents_Binary
         OMNIBOX_KAFKA_SOURCE=/shop
         OMNIBOX_KAFKA_COMPRESSION=zstd
         OMNIBOX_KAFKA_SET_LINGER_MS=5
         OMNIBOX_KAFKA_TLS_CA_FILE=ca.pem
         OMNIBOX_KAFKA_SASL_MECHANISM=scram-sha-512
         OMNIBOX_KAFKA_SASL_USERNAME=me
         OMNIBOX_KAFKA_SASL_PASSWORD=secret
         OMNIBOX_LEASE=
         OMNIBOX_TEST_ANYTHING=1
         OMNIBOX_UPDATE_SCHEMAS=1
         OMNIBOX_POSTGRES_OPTIONS=-c fsync=off
         OMNIBOX_RELAY_SERVICE_HOST=10.0.0.1
         OMNIBOX_PORT_80_TCP=tcp://10.0.0.1:80
         HOME=/",
    )
    .unwrap();
    let retry = Retry::attempts(7).delays(Duration::from_millis(250), Duration::from_hours(2));
    let group = Group::new("g").concurrency(4).timeout(Duration::from_secs(90)).retry(retry);
    assert_eq!(format!("{:?}", settings.group("g")), format!("{group:?}"));

    let kafka = Kafka::new("a:1,b:2").topic_prefix("prod.").map_topic("a", "b").map_topic("c", "d");
    let kafka = kafka.format(Format::CloudEventsBinary { source: "/shop".into() });
    let kafka = kafka.set("compression.type", "zstd").set("linger.ms", "5");
    let kafka = kafka.tls(Tls::new().ca_file("ca.pem")).sasl(Sasl::scram_sha_512("me", "secret"));
    assert_eq!(format!("{:?}", settings.kafka().unwrap()), format!("{kafka:?}"));
    assert!(!format!("{settings:?} {:?}", Sasl::plain("me", "secret")).contains("secret"));
}

#[test]
fn each_wrong_name_or_value_is_named_and_no_value_is_quoted() {
    let wrong = [
        ("OMNIBOX_LEASE=10", "OMNIBOX_LEASE must be a duration"),
        ("OMNIBOX_CONCURRENCY=0", "OMNIBOX_CONCURRENCY must be a whole number"),
        ("OMNIBOX_RETRY_DELAYS=2s..1s", "OMNIBOX_RETRY_DELAYS must be"),
        ("OMNIBOX_SCHEMA=a secret", "OMNIBOX_SCHEMA must be"),
        ("OMNIBOX_KAFKA_PASWORD=secret", "OMNIBOX_KAFKA_PASWORD is not a setting"),
        ("OMNIBOX_KAFKA_BROKERS=me:secret@host", "OMNIBOX_KAFKA_BROKERS must be"),
        ("OMNIBOX_KAFKA_TOPIC_MAP=secret", "OMNIBOX_KAFKA_TOPIC_MAP must be"),
        ("OMNIBOX_KAFKA_COMPRESSION=zip", "OMNIBOX_KAFKA_COMPRESSION must be one of none, gzip"),
        ("OMNIBOX_KAFKA_FORMAT=cloudevents-binary", "OMNIBOX_KAFKA_SOURCE must be set"),
        ("OMNIBOX_KAFKA_SET_ACKS=1", "OMNIBOX_KAFKA_SET_ACKS is refused"),
        ("OMNIBOX_KAFKA_SET_TOPIC_ACKS=1", "OMNIBOX_KAFKA_SET_TOPIC_ACKS is refused"),
        ("OMNIBOX_KAFKA_SET_SASL_PASWORD=secret", "OMNIBOX_KAFKA_SET_SASL_PASWORD is refused"),
        ("OMNIBOX_KAFKA_TLS_KEY_FILE=key.pem", "OMNIBOX_KAFKA_TLS_CERTIFICATE_FILE must be set"),
        ("OMNIBOX_KAFKA_SASL_PASSWORD=secret", "OMNIBOX_KAFKA_SASL_MECHANISM must be set"),
    ];
    let Err(Error::Setup(found)) = read(&wrong.map(|(line, _)| line).join("\n")) else { panic!("accepted") };
    assert_eq!(found.len(), wrong.len(), "{found:#?}");
    for (_, expected) in wrong {
        assert!(found.iter().any(|mistake| mistake.starts_with(expected)), "{expected}: {found:#?}");
    }
    assert!(!found.concat().contains("secret"), "{found:#?}");
    assert!(read("").unwrap().kafka().unwrap_err().to_string().contains("OMNIBOX_KAFKA_BROKERS"));
}

#[tokio::test]
async fn they_reach_the_builder() {
    let world = World::mocked().await;
    let build = |lines| read(lines).unwrap().apply(world.builder()).relay().build();
    assert!(
        matches!(build("OMNIBOX_SCHEMA=other").await, Err(Error::NotMigrated { schema, .. }) if schema == "other")
    );
    assert!(build("OMNIBOX_LEASE=1ms").await.unwrap_err().to_string().contains("the lease must be"));
}

#[tokio::test]
async fn mistakes_of_security_are_found_before_anything_connects() {
    let world = World::mocked().await;
    let kafka =
        world.broker.kafka().tls(Tls::new().ca_file("missing.pem")).set("sasl.mechanisms", "OAUTHBEARER");
    let error = Omnibox::builder(world.pool.clone(), kafka).relay().build().await.unwrap_err().to_string();
    assert!(
        error.contains("`ssl.ca.location` cannot be read") && error.contains("source of tokens"),
        "{error}"
    );
    assert_eq!(error.contains("`tls` feature"), !cfg!(feature = "tls"), "{error}");
}

#[tokio::test]
async fn credentials_in_a_brokers_address_are_refused_and_not_shown() {
    let (world, kafka) = (World::mocked().await, Kafka::new("me:secret@127.0.0.1:1"));
    let error = Omnibox::builder(world.pool.clone(), kafka.clone()).relay().build().await.unwrap_err();
    assert!(error.to_string().contains("holds no credentials"), "{error}");
    assert!(!format!("{error} {kafka:?}").contains("secret"));
}

#[test]
fn a_second_name_of_the_timeout_stands_for_the_first() {
    let set = |name: &str| format!("{:?}", Kafka::new("a:1").set(name, "1000"));
    for name in ["delivery.timeout.ms", "topic.delivery.timeout.ms", "topic.message.timeout.ms"] {
        assert_eq!(set(name), set("message.timeout.ms"));
    }
}

#[tokio::test]
async fn a_property_of_the_classic_protocol_is_refused_beside_the_other() {
    let world = World::mocked().await;
    let kafka = world.broker.kafka().set("group.protocol", "consumer").set("session.timeout.ms", "9000");
    let error = Omnibox::builder(world.pool.clone(), kafka).relay().build().await.unwrap_err().to_string();
    assert!(error.contains("`session.timeout.ms` cannot be set with `group.protocol=consumer`"), "{error}");
}

#[tokio::test]
async fn each_mistake_in_a_declared_topic_is_named() {
    let world = World::mocked().await;
    let topics = [
        Topic::new("a b"),
        Topic::new("c").partitions(0).replication(u32::MAX),
        Topic::new("c").retention(Duration::ZERO),
    ];
    let built = topics.into_iter().fold(world.builder().relay(), omnibox::Builder::topic).build().await;
    let Err(Error::Setup(found)) = built else { panic!("accepted") };
    let expected =
        ["\"a b\": a topic holds", "1 to 100000 partitions", "its replication", "its retention", "twice"];
    assert!(
        found.len() == 5 && found.iter().zip(expected).all(|(found, words)| found.contains(words)),
        "{found:#?}"
    );
}
