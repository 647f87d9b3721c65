//! One call of one handler, as the inbox asks for it.

use std::sync::Arc;

use crate::{Outbox, message::Message, store::AnyTransaction};

/// All that the inbox can give a handler.
pub struct Call<'a, 'c> {
    pub(crate) message: Arc<Message>,
    pub(crate) group: &'a Arc<str>,
    /// From 1.
    pub(crate) attempt: u32,
    /// Present exactly when the route takes a transaction.
    pub(crate) tx: Option<&'a mut AnyTransaction<'c>>,
    pub(crate) outbox: &'a Outbox,
}
