//! obix as a relay. Each event is sent as it is read, and a batch's checkpoint waits for the broker.

use anyhow::Result;
use obix::{EventCtx, EventDelivery, FlushOp, Handled, SingletonSubscriber};

use crate::{
    case::Case,
    harness::{Counter, Database, Rate, Span, watch},
    peer::{self, Outcome},
    producer::{Producer, Record, SHORT_LINGER},
    workload::Order,
};

struct Sink(Producer);

impl SingletonSubscriber<Order> for Sink {
    type Batch = ();

    async fn handle_persistent<'a>(
        &self,
        context: EventCtx<'a>,
        event: &EventDelivery<Order>,
    ) -> Outcome<Handled<'a>> {
        let Some(order) = &event.payload else { return Ok(context.skip()) };
        let (id, occurred_at) = (event.id.into(), event.recorded_at);
        self.0.send(Record { id, occurred_at, key: &order.key, value: &order.json() })?;
        peer::keep_batch_open().await;
        Ok(context.collect_with(|()| ()))
    }

    async fn flush(&self, _: &mut FlushOp<'_>, (): ()) -> Outcome<()> {
        self.0.flush().await;
        Ok(())
    }
}

pub(super) async fn drain(database: &Database, brokers: String, case: &Case) -> Result<Rate> {
    let done = Counter::default();
    let sink = Sink(Producer::new(&brokers, SHORT_LINGER, done.clone())?);
    peer::run_during(database, sink, async |_| watch(|| done.get(), Span::middle(case.count)).await).await
}
