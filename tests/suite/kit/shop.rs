//! The service under test. Each step says by its key and number what its handler is to do.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use omnibox::{
    Draft, Event, Group, HandlerError, HandlerResult, Handlers, IntoDraft, Omnibox, Outbox, State, Transport,
    event_handler,
    testing::{Delivery, DeliveryStatus, Kit},
};
use sqlx::Transaction;

use super::{Db, database};
use crate::support::{Step, TestDriver, step};

pub(super) const HOUR: Duration = Duration::from_hours(1);

/// The number and the attempt of each call.
pub(super) type Calls = Arc<Mutex<Vec<(i64, u32)>>>;

omnibox::handlers!(state = Calls, database = Db);

#[event_handler(topic = "steps", event_type = "step", version = 1)]
async fn apply(
    event: Event<Step>,
    tx: &mut Transaction<'_, Db>,
    outbox: Outbox,
    State(calls): State<Calls>,
) -> HandlerResult {
    let first = {
        let mut calls = calls.lock().unwrap();
        calls.push((event.n, event.attempt()));
        calls.len() == 1
    };
    event.apply(tx).await?;
    match (&*event.key, event.n) {
        ("chain", n @ 1..) => drop(outbox.publish(tx, &step("chain", n - 1)).await?),
        ("endless", n) => drop(outbox.publish(tx, &step("endless", n + 1)).await?),
        ("remind", 1) => drop(outbox.publish(tx, Draft::new(&step("remind", 2))?.delay(HOUR)).await?),
        ("later", _) if first => return Err(HandlerError::retry_after(HOUR, "too early")),
        ("flaky", _) if first => return Err("not yet".into()),
        ("failing", _) => return Err("no".into()),
        ("hopeless", _) => return Err(HandlerError::permanent("never")),
        ("stale", _) => return Err(HandlerError::stale("overtaken")),
        ("panicking", _) => panic!("oops"),
        _ => {}
    }
    Ok(())
}

pub(super) struct Shop {
    pub kit: Kit<Db>,
    calls: Calls,
    _database: Box<dyn std::any::Any>,
}

impl Shop {
    pub(super) async fn new() -> Self {
        Self::with([(Group::new("shop"), handlers())]).await
    }

    pub(super) async fn with(groups: impl IntoIterator<Item = (Group, Handlers<Calls, Db>)>) -> Self {
        let ((pool, database), calls) = (database().await, Calls::default());
        let table = format!("CREATE TABLE effects (id {} PRIMARY KEY, key text, n bigint)", Db::SERIAL);
        Db::execute(&mut pool.acquire().await.unwrap(), table).await.unwrap();
        let mut service = Omnibox::builder(pool, Transport::local()).schema("shop").relay();
        for (group, handlers) in groups {
            service = service.consume(group, handlers, calls.clone());
        }
        Self { kit: Kit::from_builder(service).await, calls, _database: Box::new(database) }
    }

    pub(super) async fn publish(&self, event: impl IntoDraft) {
        self.kit.outbox().publish_standalone(self.kit.pool(), event).await.unwrap();
    }

    pub(super) async fn effects(&self) -> Vec<i64> {
        let rows = Db::pairs(self.kit.pool(), "SELECT key, n FROM effects ORDER BY id".into()).await;
        rows.into_iter().map(|(_, n)| n).collect()
    }

    pub(super) fn calls(&self) -> Vec<(i64, u32)> {
        self.calls.lock().unwrap().clone()
    }
}

pub(super) fn statuses(deliveries: Vec<Delivery>) -> Vec<DeliveryStatus> {
    deliveries.iter().map(|delivery| delivery.status).collect()
}

/// What a test that fails here would print.
pub(super) async fn failure<T: std::fmt::Debug>(test: impl Future<Output = T>) -> String {
    let panic = futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(test)).await.unwrap_err();
    *panic.downcast().unwrap()
}
