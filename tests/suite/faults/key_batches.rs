//! A busy key, whose events leave in key batches. The mock cluster takes any batch after one that has failed, as a broker does
//! that knows nothing of a producer, so a key batch that was split would show as out of order.

use std::time::Duration;

use rdkafka::types::{
    RDKafkaApiKey::Produce,
    RDKafkaRespErr::{self, *},
};

use super::{World, broker::FATAL, service::Service};
use crate::{
    programs::process::Process,
    support::{Broker, Tap, Verdict, eventually, step},
};

const EVENTS: i64 = 12_000;
const BROKEN_UP: &str = "could not be sent together";

struct Busy {
    world: World,
    relay: Process,
    tap: Tap,
}

impl Busy {
    /// One by one, its events would take ten minutes.
    async fn start(limit: (&str, &str)) -> Self {
        let world = World::on(Broker::mocked(), 1).await;
        world.write((0..EVENTS).map(|n| step("busy", n))).await;
        world.broker.mock().broker_round_trip_time(1, Duration::from_millis(50)).unwrap();
        let relay = Service { group: None, ..Service::of(&world) }.set(limit.0, limit.1).start();
        let busy = Self { tap: Tap::on(&world.broker), world, relay };
        busy.goes_on().await;
        busy
    }

    async fn goes_on(&self) {
        let goal = self.tap.distinct() + 1500;
        eventually!(self.tap.distinct() > goal);
    }

    async fn ends_in_order(self) -> Verdict {
        self.world.broker.mock().broker_round_trip_time(1, Duration::ZERO).unwrap();
        eventually!(self.tap.distinct() == EVENTS as usize);
        let committed = Vec::from_iter((0..EVENTS).map(|n| step("busy", n)));
        Verdict::of(&committed, Some(&self.tap.to_the_end()), None).sound()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn key_batches_that_are_retried_arrive_in_order_whichever_limit_ends_a_batch() {
    for limit in [("batch.num.messages", "150"), ("batch.size", "40000"), ("message.max.bytes", "40000")] {
        let busy = Busy::start(limit).await;
        let refusals = [
            RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
            RD_KAFKA_RESP_ERR_NO_ERROR,
            RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
            RD_KAFKA_RESP_ERR_NO_ERROR,
        ];
        busy.world.broker.mock().request_errors(Produce, &refusals.repeat(2));
        busy.goes_on().await;
        assert_eq!(busy.ends_in_order().await.delivered.unwrap().repeated, []);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_batch_that_is_refused_for_good_goes_one_by_one_and_blames_no_event() {
    let refused = async |refusal: RDKafkaRespErr| {
        let mut busy = Busy::start(("batch.num.messages", "150")).await;
        busy.world.broker.mock().request_errors(Produce, &[refusal]);
        busy.relay.logs(BROKEN_UP).await;
        assert_eq!(busy.world.unsent().await.len(), 0);
        busy.ends_in_order().await;
    };
    tokio::join!(refused(RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE), refused(FATAL));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_batch_that_meets_an_outage_waits_in_the_log() {
    let mut busy = Busy::start(("batch.num.messages", "150")).await;
    busy.world.broker.mock().broker_down(1).unwrap();
    busy.relay.logs("the broker does not answer").await;
    busy.world.broker.mock().broker_up(1).unwrap();
    busy.ends_in_order().await;
}
