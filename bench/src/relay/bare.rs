//! The ceiling for any relay: a producer with no database behind it.

use anyhow::Result;
use chrono::Utc;
use uuid::Uuid;

use crate::{
    case::Case,
    harness::{Broker, Counter, Rate, Span, time_task},
    producer::{Producer, Record},
    workload::Order,
};

/// One pass over the backlog would be over too soon to time.
const PASSES: usize = 3;
/// The queue is shallower than the untimed first tenth of a default run.
const TUNING: &[(&str, &str)] = &[("linger.ms", "5"), ("queue.buffering.max.messages", "20000")];

pub(super) async fn run(case: &Case) -> Result<Rate> {
    let (broker, total) = (case.broker()?, case.count * PASSES as u64);
    let rate = time_task(Span::middle(total), |done| send(&broker, &case.orders(), PASSES, done)).await?;
    broker.check_received(total)?;
    Ok(rate)
}

/// Serializes the events at once, and sends them when awaited.
pub(crate) fn send(
    broker: &Broker,
    orders: &[Order],
    passes: usize,
    done: Counter,
) -> impl Future<Output = Result<()>> + use<> {
    let events: Vec<_> =
        orders.iter().map(|order| (Uuid::now_v7(), order.key.clone(), order.json())).collect();
    let (brokers, occurred_at) = (broker.address(), Utc::now());
    async move {
        let producer = Producer::new(&brokers, TUNING, done)?;
        tokio::task::block_in_place(|| {
            let mut events = std::iter::repeat_n(&events, passes).flatten();
            events.try_for_each(|&(id, ref key, ref value)| {
                producer.send(Record { id, occurred_at, key, value })
            })
        })?;
        producer.flush().await;
        Ok(())
    }
}
