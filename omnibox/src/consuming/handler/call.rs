//! One call of one handler, as the inbox asks for it.

use std::sync::Arc;

use sqlx::Transaction;

use super::Event;
use crate::{
    Database, DecodeError, HandlerError, HandlerResult, Outbox, message::Message, store::AnyTransaction,
};

/// All that the inbox can give a handler.
pub(crate) struct Call<'a, 'c> {
    pub(crate) message: Arc<Message>,
    /// The rest of a batch.
    pub(crate) others: &'a [Arc<Message>],
    pub(crate) group: &'a Arc<str>,
    /// From 1.
    pub(crate) attempt: u32,
    /// Present exactly when the route takes a transaction.
    pub(crate) tx: Option<&'a mut AnyTransaction<'c>>,
    pub(crate) outbox: &'a Outbox,
}

impl<'a, 'c> Call<'a, 'c> {
    /// The same bytes would fail to decode on every attempt, so the failure is permanent.
    pub(crate) fn event<T>(&self, decode: fn(&Message) -> Result<T, DecodeError>) -> HandlerResult<Event<T>> {
        let payload = decode(&self.message).map_err(HandlerError::permanent)?;
        Ok(Event::received(payload, self))
    }

    pub(crate) fn events<T>(
        &self,
        decode: fn(&Message) -> Result<T, DecodeError>,
    ) -> HandlerResult<Vec<Event<T>>> {
        let Self { group, attempt, outbox, .. } = *self;
        let one = |message: &Arc<Message>| Call {
            message: message.clone(),
            others: &[],
            group,
            attempt,
            tx: None,
            outbox,
        };
        std::iter::once(&self.message).chain(self.others).map(|message| one(message).event(decode)).collect()
    }

    pub(crate) fn take_transaction<DB: Database>(&mut self) -> HandlerResult<&'a mut Transaction<'c, DB>> {
        let tx = self.tx.take().and_then(DB::transaction);
        tx.ok_or_else(|| format!("the handler was given no {} transaction", DB::NAME).into())
    }
}
