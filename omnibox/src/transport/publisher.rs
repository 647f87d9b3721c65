//! Sending records to anything.

use std::sync::Arc;

use crate::{HandlerResult, Record, Transport};

/// Carries a relay's records to a destination of your own. Implement it under [`async_trait`](crate::async_trait).
///
/// Return `Ok` only once the destination has the record **for good**: the relay then never sends it again. A
/// record can come twice, under one [id](Record::id). Calls run side by side, but never for one topic and key.
///
/// | Result | The record |
/// |---|---|
/// | [transient](crate::ResultExt::transient), or a timeout | is tried for as long as it takes, and spends no attempt |
/// | any other error, or a panic | is stored, and retried alone until the relay's attempts are spent |
/// | [permanent](crate::ResultExt::permanent) | is stored, and is dead if it fails so again alone |
///
/// Errors of the second kind on 16 keys, with no success between them, are an outage, and count as transient. With fewer
/// keys a bare `?` on a connection error spends attempts, so write `.transient()?`.
#[async_trait::async_trait]
pub trait Publisher: Send + Sync + 'static {
    /// Sends one record. The call is dropped at the relay's timeout.
    async fn publish(&self, record: &Record) -> HandlerResult;

    /// The most records that [`publish_batch`](Self::publish_batch) takes. With 1 it is never called.
    fn batch_size(&self) -> usize {
        1
    }

    /// Sends records, no two of one topic and key, and gives a result for each, in their order. An error for the
    /// whole batch stands for each of them.
    async fn publish_batch(&self, records: &[Record]) -> HandlerResult<Vec<HandlerResult>> {
        Ok(futures_util::future::join_all(records.iter().map(|record| self.publish(record))).await)
    }
}

#[async_trait::async_trait]
impl<P: Publisher + ?Sized> Publisher for Arc<P> {
    async fn publish(&self, record: &Record) -> HandlerResult {
        P::publish(self, record).await
    }

    fn batch_size(&self) -> usize {
        P::batch_size(self)
    }

    async fn publish_batch(&self, records: &[Record]) -> HandlerResult<Vec<HandlerResult>> {
        P::publish_batch(self, records).await
    }
}

/// Sends each record on its own, and waits for the broker's answer.
#[async_trait::async_trait]
impl Publisher for Transport {
    async fn publish(&self, record: &Record) -> HandlerResult {
        self.0.send_alone(record).await
    }
}
