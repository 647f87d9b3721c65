//! Catches `Outbox::new()` in a service whose tables are in another schema, where its events would lie unsent.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::{
    Error, Result,
    store::{Schema, Writer},
};

/// The schemas of this process's services, but the default.
static SERVED: Mutex<Vec<Weak<Schema>>> = Mutex::new(Vec::new());

/// A service's schema, for as long as the service lasts.
pub(crate) struct Served(#[expect(dead_code, reason = "it is only kept alive")] Arc<Schema>);

impl Served {
    pub(crate) fn new(schema: &Schema) -> Self {
        let (own, mut all) = (Arc::new(schema.clone()), SERVED.lock());
        all.retain(|other| other.strong_count() > 0);
        all.extend((!schema.is_default()).then(|| Arc::downgrade(&own)));
        Self(own)
    }
}

/// Comes after the write, so that on SQLite the transaction has its lock. It asks nothing unless there is such a service.
pub(super) async fn ensure_relayed(writer: &mut Writer<'_>) -> Result<()> {
    let others = Vec::from_iter(SERVED.lock().iter().filter_map(Weak::upgrade));
    for other in others {
        if writer.is_unread_beside(&other).await? {
            let name = other.name();
            return Err(Error::setup(format!(
                "`Outbox::new()` publishes to schema `omnibox`, which no relay reads, and this service has its tables in \
                 `{name}`: publish with `service.outbox()`, a handler's `Outbox` argument, or `Outbox::in_schema({name:?})`"
            )));
        }
    }
    Ok(())
}
