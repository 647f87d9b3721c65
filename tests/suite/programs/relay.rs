//! `omnibox relay`

use omnibox::{Admin, Outbox, admin::Queue};
use rustix::process::Signal;
use sqlx::{Postgres, Sqlite};
use uuid::Uuid;

use super::process::{Process, omnibox};
use crate::support::{Broker, TestDatabase, TestDriver, World, eventually, keyed, step};

fn relay<DB: TestDriver>(world: &World<DB>) -> Process {
    let mut command = omnibox(&world.database.url, "relay --topic-prefix");
    Process::start(command.arg(&world.broker.prefix).env("KAFKA_BROKERS", &world.broker.servers))
}

#[tokio::test(flavor = "multi_thread")]
async fn it_carries_what_sql_publishes_and_resumes_after_sigterm() {
    let world = World::<Postgres>::new().await;
    let first = relay(&world);
    let publish = sqlx::query_scalar(
        r#"SELECT omnibox.publish(
            topic => 'steps', event_type => 'step', payload => '{"key": "a", "n": 1}', key => 'a', version => 3)"#,
    );
    let id: Uuid = publish.fetch_one(&world.pool).await.unwrap();
    let (_, record) = world.broker.read("steps", |seen| !seen.is_empty()).remove(0);
    assert_eq!(record.key.as_deref(), Some(&b"a"[..]));
    assert_eq!(record.value.as_deref(), Some(&br#"{"key": "a", "n": 1}"#[..]));
    let headers = ["event_id", "event_type", "schema_version"].map(|name| record.text(name).unwrap());
    assert_eq!(headers, [&id.to_string(), "step", "3.0.0"]);

    let ended = first.signal(Signal::TERM).await.success();
    assert!(ended.stdout.is_empty() && ended.stderr.contains("stopped relayed=1"), "{ended:#?}");
    assert_eq!(world.leaders().await, 0, "the lease was kept");

    world.publish([&step("a", 2)]).await;
    let second = relay(&world);
    assert_eq!(world.delivered(2), keyed([step("a", 1), step("a", 2)]));
    assert!(second.signal(Signal::TERM).await.success().stderr.contains("stopped relayed=1"));
}

#[tokio::test(flavor = "multi_thread")]
async fn it_waits_out_a_broker_that_is_down_and_stops_on_sigint() {
    let world = World::<Sqlite>::mocked().await;
    world.broker.mock().broker_down(1).unwrap();
    world.publish([&step("a", 1), &step("a", 2)]).await;
    let mut command = omnibox(&world.database.url, "relay -X message.timeout.ms=200 --kafka-brokers");
    let mut relay = Process::start(command.arg(&world.broker.servers));
    relay.logs("the broker does not answer").await;

    world.broker.mock().broker_up(1).unwrap();
    assert_eq!(world.delivered(2), keyed([step("a", 1), step("a", 2)]));
    relay.signal(Signal::INT).await.success();
}

#[tokio::test(flavor = "multi_thread")]
async fn it_stops_cleanly_while_the_broker_is_down_and_loses_nothing() {
    let world = World::<Postgres>::mocked().await;
    world.broker.mock().broker_down(1).unwrap();
    world.publish([&step("a", 1)]).await;
    let first = relay(&world);
    eventually!(world.leaders().await == 1);
    assert!(first.signal(Signal::TERM).await.success().stderr.contains("stopped relayed=0"));

    world.broker.mock().broker_up(1).unwrap();
    let _second = relay(&world);
    assert_eq!(world.delivered(1), keyed([step("a", 1)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn its_options_take_effect_and_its_logs_hold_no_password() {
    let (database, broker) = (TestDatabase::<Postgres>::new().await, Broker::mocked());
    let admin = Admin::in_schema(database.pool.clone(), "shop").unwrap();
    admin.migrate().await.unwrap();
    let mut tx = database.pool.begin().await.unwrap();
    Outbox::in_schema("shop").unwrap().publish(&mut tx, &step("a", 1)).await.unwrap();
    Postgres::execute(&mut tx, "SELECT shop.publish('orders', 'placed', '{}')".into()).await.unwrap();
    tx.commit().await.unwrap();
    for topic in ["prod.orders", "walk"] {
        broker.create_topic(topic, 1).await;
    }

    let mut command = omnibox(
        &database.url,
        "relay --schema shop --name east --topic-prefix prod. --map-topic steps=walk \
         -X client.id=east-client -X sasl.password=hunter2== -X debug=conf",
    );
    let relay = Process::start(command.env("KAFKA_BROKERS", &broker.servers).env("RUST_LOG", "trace"));
    for (topic, event_type) in [("prod.orders", "placed"), ("walk", "step")] {
        assert_eq!(broker.read(topic, |seen| !seen.is_empty())[0].1.text("event_type"), Some(event_type));
    }
    let log = relay.signal(Signal::TERM).await.success().stderr;
    assert!(log.contains("east-client") && !log.contains("hunter2") && !log.contains(&database.url));
    assert!(admin.messages(Queue::relay("east"), 1).await.unwrap().is_empty());
}
