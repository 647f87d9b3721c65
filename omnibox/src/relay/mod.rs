//! Carries the log to the broker. One replica leads each relay; all of them retry what it could not send.

mod cursor;
mod filter;
mod leader;
mod pace;
mod reader;
mod settings;
mod tail;
mod window;

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
pub use settings::Relay;
pub(crate) use settings::local_relay_of;
pub(crate) use tail::tail;
use tokio_util::sync::CancellationToken;
use tracing::Instrument as _;

use self::{filter::Filter, leader::Ended};
use crate::{
    Error, HandlerError, HandlerResult, Result, Transport,
    dispatch::{Context, Dispatcher, Policy, Target},
    handler::Call,
    message::Kind,
    outcome::describe,
    retry::Patience,
    router::{Resolution, RouteId},
    store::{Lease, QueueId, Store, transact},
};

/// A relay that the database knows. Each run makes a [`Replica`] of it.
pub(crate) struct RegisteredRelay {
    pub queue: QueueId,
    relay: Relay,
}

impl RegisteredRelay {
    pub(crate) async fn register(store: &Store, relay: Relay) -> Result<Self> {
        Ok(Self { queue: store.register_relay(&relay.policy.name).await?, relay })
    }

    /// The relay that feeds a group from the log.
    pub(crate) async fn register_local(store: &Store, group: &str, queue: QueueId) -> Result<Self> {
        let mut relay = Relay::new(local_relay_of(group));
        relay.filter.group = Some(queue);
        // The group stores its own failures, so this has nothing to send again.
        Self::register(store, relay.concurrency(1)).await
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.relay.policy
    }

    pub(crate) fn start(&self, context: Arc<Context>, queue: QueueId, transport: Transport) -> Replica {
        let (transport, filter) = (self.relay.outlet(transport), self.relay.filter.clone());
        let resend =
            Resend { transport: transport.clone(), filter: filter.clone(), stop: context.stop.clone() };
        // The transport has its own deadline, and knows that a timeout is no fault of the record.
        // Retries get half of the calls, so that slow ones leave room for new events.
        let (timeout, concurrency) = (Duration::from_hours(48), self.relay.policy.concurrency.div_ceil(2));
        let policy = Policy { timeout, concurrency, ..self.relay.policy.clone() };
        Replica { dispatcher: Dispatcher::new(context, queue, policy, Arc::new(resend)), transport, filter }
    }
}

pub(crate) struct Replica {
    pub dispatcher: Arc<Dispatcher>,
    transport: Transport,
    filter: Filter,
}

impl Replica {
    pub(crate) async fn run(self: Arc<Self>) -> Result<()> {
        let span = tracing::info_span!("relay", name = &*self.dispatcher.policy.name);
        async { tokio::try_join!(self.dispatcher.clone().run(), self.stand_by()).map(drop) }
            .instrument(span)
            .await
    }

    /// Leads whenever the lease is to be had. After any trouble it starts over from what was saved.
    async fn stand_by(&self) -> Result<()> {
        let Dispatcher { context, queue, .. } = &*self.dispatcher;
        let (mut lease, mut patience) =
            (Lease::new(*queue, context.process.id, context.process.lease), Patience::new());
        while !context.stop.is_cancelled() {
            match context.store.latch(leader::lead(self, &mut lease).await).await {
                Ok(Ended::Stopped) => {
                    if let Err(error) = transact!(context.store, Write, |tx| tx.resign(&lease).await?) {
                        tracing::warn!(
                            error = describe(&error),
                            "could not give up the lease; it will lapse"
                        );
                    }
                }
                Ok(Ended::NotLeader) => {
                    patience = Patience::new();
                    context.stop.run_until_cancelled(tokio::time::sleep(context.process.lease / 10)).await;
                }
                Ok(Ended::Outdated) => {
                    tracing::warn!(
                        "the lease or the log is not as this relay left it; starting over from what was saved"
                    );
                    patience.pause(&context.stop).await;
                }
                Err(error @ Error::Database(_)) => _ = patience.wait("relay", &error, &context.stop).await,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Sends a stored record, as if it were a handler.
struct Resend {
    transport: Transport,
    filter: Filter,
    stop: CancellationToken,
}

impl Target for Resend {
    fn resolve_from(&self, _: &str, _: Kind<'_>, _: Option<&str>) -> Resolution {
        Resolution::Handler(RouteId(0))
    }

    fn takes_transaction(&self, _: RouteId) -> bool {
        false
    }

    fn call<'a, 'c>(&'a self, _: RouteId, call: Call<'a, 'c>) -> BoxFuture<'a, HandlerResult> {
        Box::pin(async move {
            if !self.filter.wants(&call.message.record)? {
                return Ok(());
            }
            let sent = self.stop.run_until_cancelled(self.transport.0.send_alone(&call.message.record)).await;
            sent.unwrap_or_else(|| {
                Err(HandlerError::transient("the relay stopped before the broker answered"))
            })
        })
    }
}
