//! A broker that is down, or refuses what it is sent.

use omnibox::{Draft, admin::MessageState::Dead};
use rdkafka::types::{
    RDKafkaApiKey::Produce,
    RDKafkaRespErr::{self, *},
};

use super::{World, service::Service, steps, traffic::Traffic};
use crate::support::{Broker, Tap, Verdict, eventually, step};

/// Between successes: errors that the client retries, a broken connection, and errors that it gives up on.
pub(super) const REFUSALS: [RDKafkaRespErr; 10] = [
    RD_KAFKA_RESP_ERR_NO_ERROR,
    RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
    RD_KAFKA_RESP_ERR_NO_ERROR,
    RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
    RD_KAFKA_RESP_ERR__TRANSPORT,
    RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
    RD_KAFKA_RESP_ERR_NO_ERROR,
    RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
    RD_KAFKA_RESP_ERR_NO_ERROR,
    RD_KAFKA_RESP_ERR_UNKNOWN,
];
/// An idempotent producer cannot go on after this.
pub(super) const FATAL: RDKafkaRespErr = RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER;

#[tokio::test(flavor = "multi_thread")]
async fn it_is_down_for_longer_than_every_timeout_of_its_clients() {
    let world = World::mocked().await;
    let timeouts = [
        "socket.timeout.ms",
        "request.timeout.ms",
        "socket.connection.setup.timeout.ms",
        "metadata.max.age.ms",
    ];
    let service = timeouts.iter().fold(Service::of(&world), |service, name| service.set(name, "2000"));
    let _service = service.set("max.poll.interval.ms", "4000").start();
    let traffic = Traffic::steady(&world.database.url);
    world.progress(100).await;
    world.broker.mock().broker_down(1).unwrap();
    // A renewal takes two thirds of a second, and the longest timeout is four.
    world.renewals(12).await;
    assert_eq!(world.unsent().await.len(), 0, "events wait in the log");
    world.broker.mock().broker_up(1).unwrap();
    traffic.stop().await;
    world.check_at_rest().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_refuses_some_batches_among_others() {
    let world = World::mocked().await;
    world.write(steps(0..300)).await;
    world.broker.mock().request_errors(Produce, &REFUSALS.repeat(2));
    let mut service = Service::of(&world).start();
    service.logs("stored as waiting").await;
    world.check_at_rest().await;
}

/// A broker that knows nothing of a producer takes its second batch even if the first has failed. librdkafka then
/// concludes that the first was stored too, and reports it as sent.
#[tokio::test(flavor = "multi_thread")]
async fn it_takes_a_producers_second_batch_and_not_its_first() {
    let world = World::on(Broker::mocked(), 1).await;
    world.write(steps(0..40)).await;
    world.broker.mock().broker_round_trip_time(1, std::time::Duration::from_millis(100)).unwrap();
    world.broker.mock().request_errors(Produce, &[RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT]);
    let relay = Service { group: None, ..Service::with_defaults(&world) }.set("batch.num.messages", "4");
    let _relay = relay.start();
    eventually!(
        world.count("omnibox.relays WHERE position = 40").await == 1 && world.unsent().await.is_empty()
    );
    Verdict::of(&Vec::from_iter(steps(0..40)), Some(&Tap::on(&world.broker).to_the_end()), None).sound();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fatal_error_ends_a_producer_with_other_batches_in_flight() {
    let world = World::mocked().await;
    let (service, traffic) = (Service::of(&world).start(), Traffic::steady(&world.database.url));
    world.progress(50).await;
    world.broker.mock().broker_round_trip_time(1, std::time::Duration::from_millis(50)).unwrap();
    for _ in 0..3 {
        let fatal = || service.log().matches("FATAL").count();
        let before = fatal();
        // The second may hit the producer of stored events.
        world.broker.mock().request_errors(Produce, &[FATAL, RD_KAFKA_RESP_ERR_NO_ERROR, FATAL]);
        eventually!(fatal() > before);
        world.progress(50).await;
    }
    world.broker.mock().broker_round_trip_time(1, std::time::Duration::ZERO).unwrap();
    traffic.stop().await;
    world.check_at_rest().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_is_too_large_is_dead_and_those_around_it_go_through() {
    let world = World::mocked().await;
    world.write(steps(0..100)).await;
    world.publish([Draft::new(&step("large", 1)).unwrap().header("padding", "x".repeat(8000))]).await;
    world.write(steps(100..200)).await;
    // The broker's limit is per batch, so it refuses innocent records too. The mock cluster has none of its own.
    world.broker.mock().request_errors(Produce, &[RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE]);
    let service = Service::of(&world).set("message.max.bytes", "4000").start();
    world.check().await;
    eventually!(matches!(&world.unsent().await[..], [only] if only.state == Dead));
    service.signal(rustix::process::Signal::TERM).await.success();

    // With a higher limit it needs only a retry, and its key has waited for it.
    let _service = Service::of(&world).start();
    world.expect([step("large", 1)]).await;
    world.write([step("large", 2)]).await;
    eventually!(world.unsent().await.len() == 2);
    assert_eq!(Tap::on(&world.broker).to_the_end().iter().filter(|step| step.key == "large").count(), 0);
    assert!(world.retry(world.unsent().await[0].number).await);
    world.check_at_rest().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cycle_is_not_complete_unless_its_group_has_been_joined() {
    let world = World::mocked().await;
    world.produce(steps(0..10)).await;
    world.broker.mock().broker_down(1).unwrap();
    let builder = || world.builder().consume(world.settings(), world.handlers(|_| Ok(())), ());
    let cycle = async |seconds| {
        let builder = builder().cycle_patience(std::time::Duration::from_secs(seconds));
        let cycle = builder.build().await.unwrap().run_once().await.unwrap();
        (cycle.handled, cycle.complete)
    };
    assert_eq!(cycle(1).await, (0, false));
    world.broker.mock().broker_up(1).unwrap();
    assert_eq!(cycle(10).await, (10, true));
}
