//! Sends a stored record, as if it were a handler.

use std::{pin::pin, sync::Arc, time::Instant};

use futures_util::future::BoxFuture;

use super::{filter::Filter, strays::Doubts};
use crate::{
    HandlerError, HandlerResult, Transport,
    dispatch::{Context, Target},
    handler::Call,
    message::{Kind, Message},
    router::{Resolution, RouteId},
};

pub(super) struct Resend {
    pub transport: Transport,
    pub filter: Filter,
    pub context: Arc<Context>,
    pub doubts: Arc<Doubts>,
}

impl Resend {
    async fn send(&self, Message { record, lane, .. }: &Message) -> HandlerResult {
        let (mut send, lease) = (pin!(self.transport.0.send_alone(record)), self.context.process.lease);
        let mut was_frozen = false;
        loop {
            let since = Instant::now();
            let sent = tokio::time::timeout(lease / 10, &mut send).await;
            // Another replica may have claimed the key meanwhile, and sent its later events.
            was_frozen |= since.elapsed() > lease * 2 / 3;
            if let Ok(sent) = sent {
                self.doubts.add([], (was_frozen && record.key.is_some()).then_some(*lane));
                return sent;
            }
        }
    }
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
            let sent = self.context.stop.run_until_cancelled(self.send(&call.message)).await;
            sent.unwrap_or_else(|| {
                Err(HandlerError::transient("the relay stopped before the broker answered"))
            })
        })
    }
}
