//! One obix outbox that publishes and handles, so that events reach the subscriber through memory.

use anyhow::Result;
use obix::{EventCtx, EventDelivery, Handled, SingletonSubscriber};

use super::Timeline;
use crate::{
    harness::Database,
    inbox::obix::insert,
    peer::{self, Outbox, Outcome},
    workload::Order,
};

impl SingletonSubscriber<Order> for Timeline {
    type Batch = ();

    async fn handle_persistent<'a>(
        &self,
        context: EventCtx<'a>,
        event: &EventDelivery<Order>,
    ) -> Outcome<Handled<'a>> {
        let Some(order) = &event.payload else { return Ok(context.skip()) };
        self.handle(order.number, insert(context, order)).await
    }
}

pub(super) async fn run(database: &Database, timeline: &Timeline) -> Result<()> {
    let play = async |outbox: &Outbox| {
        let outbox = outbox.clone();
        timeline.play(move |timeline, order| publish(outbox.clone(), timeline, order)).await
    };
    peer::run_during(database, timeline.clone(), play).await
}

async fn publish(outbox: Outbox, timeline: Timeline, order: Order) -> Result<()> {
    let (mut op, number) = (outbox.begin_op().await?, order.number);
    outbox.publish_persisted_in_op(&mut op, order).await?;
    Ok(timeline.commit(number, op.commit()).await?)
}
