//! obix's subscribers, which read its own log. No Kafka, and no marks: a checkpoint commits with the effects.

use std::sync::Arc;

use anyhow::Result;
use obix::{
    EventCtx, EventDelivery, FlushOp, Handled, SingletonSubscriber,
    out::PersistentOutboxEvent,
    prelude::{es_entity::AtomicOperation, sqlx},
};

use crate::{
    case::Case,
    effects,
    harness::{Counter, Database, Rate, Span, watch},
    peer::{self, Outcome},
    workload::Order,
};

struct OneByOne(Counter);

impl SingletonSubscriber<Order> for OneByOne {
    type Batch = ();

    async fn handle_persistent<'a>(
        &self,
        context: EventCtx<'a>,
        event: &EventDelivery<Order>,
    ) -> Outcome<Handled<'a>> {
        let Some(order) = &event.payload else { return Ok(context.skip()) };
        let handled = insert(context, order).await?;
        self.0.add(1);
        Ok(handled)
    }
}

/// Makes the INSERT in a transaction of its own.
pub(crate) async fn insert<'a>(context: EventCtx<'a>, order: &Order) -> Outcome<Handled<'a>> {
    let mut op = context.consume().await?;
    sqlx::query(effects::INSERT).bind(order.number).bind(&order.key).execute(op.as_executor()).await?;
    Ok(op.commit())
}

struct InBatches(Counter);

impl SingletonSubscriber<Order> for InBatches {
    type Batch = Vec<Arc<PersistentOutboxEvent<Order>>>;

    async fn handle_persistent<'a>(
        &self,
        context: EventCtx<'a, Self::Batch>,
        event: &EventDelivery<Order>,
    ) -> Outcome<Handled<'a>> {
        peer::keep_batch_open().await;
        Ok(context.collect(event.inner().clone()))
    }

    async fn flush(&self, op: &mut FlushOp<'_>, events: Self::Batch) -> Outcome<()> {
        let (numbers, keys) = effects::columns(events.iter().filter_map(|event| event.payload.as_ref()));
        let insert = sqlx::query(effects::INSERT_ALL).bind(numbers).bind(keys);
        self.0.add(insert.execute(op.as_executor()).await?.rows_affected());
        Ok(())
    }
}

pub(super) async fn one_by_one(database: &Database, case: &Case) -> Result<Rate> {
    time(database, case, OneByOne).await
}

pub(super) async fn in_batches(database: &Database, case: &Case) -> Result<Rate> {
    time(database, case, InBatches).await
}

async fn time<S: SingletonSubscriber<Order>>(
    database: &Database,
    case: &Case,
    new: fn(Counter) -> S,
) -> Result<Rate> {
    let done = Counter::default();
    let wait = async |_: &_| watch(|| done.get(), Span::whole(case.count)).await;
    peer::run_during(database, new(done.clone()), wait).await
}
