//! Carries the log to the broker. One replica leads each relay; all of them retry what it could not send.

mod cursor;
mod leader;
mod reader;
mod settings;
mod window;

use std::sync::Arc;

use futures_util::future::BoxFuture;
pub use settings::Relay;
use tokio_util::sync::CancellationToken;
use tracing::Instrument as _;

use self::leader::Ended;
use crate::{
    Error, HandlerError, HandlerResult, Result, Transport,
    dispatch::{Context, Dispatcher, Patience, Target, describe},
    handler::Call,
    message::Kind,
    router::{Resolution, RouteId},
    store::{Lease, transact},
};

pub(crate) struct Replica {
    dispatcher: Arc<Dispatcher>,
    transport: Transport,
}

impl Replica {
    pub(crate) async fn register(context: Arc<Context>, transport: Transport, relay: Relay) -> Result<Self> {
        let queue = context.store.register_relay(&relay.0.name).await?;
        let resend = Resend { transport: transport.clone(), stop: context.stop.clone() };
        Ok(Self { dispatcher: Dispatcher::new(context, queue, relay.0, resend), transport })
    }

    pub(crate) async fn run(self) -> Result<()> {
        let span = tracing::info_span!("relay", name = &*self.dispatcher.policy.name);
        async { tokio::try_join!(self.dispatcher.clone().run(), self.stand_by()).map(drop) }
            .instrument(span)
            .await
    }

    /// Leads whenever the lease is to be had. After any trouble it starts over from what was saved.
    async fn stand_by(&self) -> Result<()> {
        let Dispatcher { context, queue, .. } = &*self.dispatcher;
        let (mut lease, mut patience) = (Lease::new(*queue, context.lease), Patience::new());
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
                    context.stop.run_until_cancelled(tokio::time::sleep(context.lease / 10)).await;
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
    stop: CancellationToken,
}

impl Target for Resend {
    fn resolve(&self, _: &str, _: Kind<'_>) -> Resolution {
        Resolution::Handler(RouteId(0))
    }

    fn takes_transaction(&self, _: RouteId) -> bool {
        false
    }

    fn call<'a, 'c>(&'a self, _: RouteId, call: Call<'a, 'c>) -> BoxFuture<'a, HandlerResult> {
        Box::pin(async move {
            let sent = self.stop.run_until_cancelled(self.transport.0.send_alone(&call.message.record)).await;
            sent.unwrap_or_else(|| {
                Err(HandlerError::transient("the relay stopped before the broker answered"))
            })
        })
    }
}
