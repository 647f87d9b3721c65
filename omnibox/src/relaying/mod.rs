//! Carries the log to the broker. One replica leads each relay; all of them retry what it could not send.

mod cursor;
mod filter;
mod layouts;
mod leader;
mod pace;
mod reader;
mod replay;
mod resend;
mod settings;
mod strays;
mod tail;
mod window;

use std::sync::Arc;

use futures_util::FutureExt as _;
pub(crate) use replay::{Purpose, Search};
pub use settings::Relay;
pub(crate) use settings::{is_local_relay, local_relay_of};
pub(crate) use tail::tail;
use tracing::Instrument as _;
pub(crate) use window::WINDOW_BYTES;

use self::{filter::Filter, leader::TermEnd, resend::Resend, strays::Doubts};
use crate::{
    Error, Result, Transport,
    dispatch::{Context, Dispatcher, Policy},
    outcome::describe,
    retry::Backoff,
    store::{Lease, QueueId, Store, transact},
};

/// A relay that the database knows. Each generation makes a [`Replica`] of it.
pub(crate) struct RegisteredRelay {
    pub queue: QueueId,
    relay: Relay,
}

impl RegisteredRelay {
    pub(crate) async fn register(store: &Store, relay: Relay) -> Result<Self> {
        Ok(Self { queue: transact!(store, Write, |tx| tx.register_relay(&relay.policy.name).await?)?, relay })
    }

    /// The relay that feeds a group from the log.
    pub(crate) async fn register_local(store: &Store, group: &str) -> Result<Self> {
        // The group stores its own failures, so this has nothing to send again.
        Self::register(store, Relay::new(local_relay_of(group)).concurrency(1)).await
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.relay.policy
    }

    /// With a `group`, it feeds that from the log.
    pub(crate) fn start(
        &self,
        context: Arc<Context>,
        queue: QueueId,
        group: Option<QueueId>,
        broker: Transport,
    ) -> Replica {
        let (transport, mut filter, doubts) =
            (self.relay.outlet(broker.clone()), self.relay.filter.clone(), Arc::<Doubts>::default());
        filter.group = group;
        let resend = Resend::new(
            context.clone(),
            &self.relay.policy,
            transport.clone(),
            filter.clone(),
            doubts.clone(),
        );
        // Retries get half of the calls, so that slow ones leave room for new events.
        let policy =
            Policy { concurrency: self.relay.policy.concurrency.div_ceil(2), ..self.relay.policy.clone() };
        Replica {
            dispatcher: Dispatcher::new(context, queue, policy, resend),
            transport,
            broker,
            filter,
            doubts,
        }
    }
}

pub(crate) struct Replica {
    pub dispatcher: Arc<Dispatcher>,
    /// With the relay's steps around it.
    transport: Transport,
    /// Without them.
    broker: Transport,
    filter: Filter,
    doubts: Arc<Doubts>,
}

impl Replica {
    pub(crate) async fn run(self: Arc<Self>) -> Result<()> {
        let span = tracing::info_span!("relay", name = &*self.dispatcher.policy.name);
        let Context { store, stop, .. } = &*self.dispatcher.context;
        let promote = crate::outbox::promote(store.clone(), stop.clone()).map(Ok);
        // Unoptimised, each caller's stack frame has room for several copies of a future that is not boxed.
        let (dispatch, stand_by) = (Box::pin(self.dispatcher.clone().run()), Box::pin(self.stand_by()));
        async { tokio::try_join!(dispatch, stand_by, promote).map(drop) }.instrument(span).await
    }

    async fn stand_by(&self) -> Result<()> {
        let Dispatcher { context, queue, .. } = &*self.dispatcher;
        let mut lease =
            Lease::new(*queue, context.process.id, context.process.lease, self.filter.splits_keys());
        tokio::select! {
            stopped = self.lead_when_possible(&mut lease) => stopped?,
            never = self.follow_strays() => never,
        }
        self.follow_last_strays(&lease).await;
        Ok(())
    }

    /// After any trouble it starts over from what was saved.
    async fn lead_when_possible(&self, lease: &mut Lease) -> Result<()> {
        let (context, mut backoff) = (&self.dispatcher.context, Backoff::new());
        while !context.stop.is_cancelled() {
            match context.store.latch(Box::pin(leader::lead(self, lease)).await).await {
                Ok(TermEnd::Stopped) if !context.stop.is_cancelled() => {}
                Ok(TermEnd::Stopped) => {
                    if let Err(error) = transact!(context.store, Write, |tx| tx.resign(lease).await?) {
                        tracing::warn!(
                            error = describe(&error),
                            "could not give up the lease; it will lapse"
                        );
                    }
                }
                Ok(TermEnd::NotLeader) => {
                    backoff = Backoff::new();
                    context.stop.run_until_cancelled(tokio::time::sleep(context.process.lease / 10)).await;
                }
                Ok(TermEnd::Outdated) => {
                    tracing::warn!(
                        "the lease or the log is not as this relay left it; starting over from what was saved"
                    );
                    backoff.pause(&context.stop).await;
                }
                Err(error @ (Error::Database(_) | Error::NotMigrated { .. })) => {
                    _ = backoff.wait("relay", &error, &context.stop).await
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
