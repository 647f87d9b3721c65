//! What an event inherits from the message whose handler publishes it.

use std::sync::Arc;

use tokio::task::futures::TaskLocalFuture;

use super::Draft;
use crate::{message::Message, schema::header, schema::names::is_label};

tokio::task_local! {
    // Not a field of `Outbox`, because a handler may publish through one that it keeps in its state.
    static CAUSE: Arc<Message>;
}

/// Makes `message` the cause of whatever `future` publishes.
pub(crate) fn caused_by<F: Future>(message: &Arc<Message>, future: F) -> TaskLocalFuture<Arc<Message>, F> {
    CAUSE.scope(message.clone(), future)
}

/// Fills in what the draft leaves unset, if a handler is running.
pub(crate) fn inherit(mut draft: Draft) -> Draft {
    if draft.cause.is_none() {
        let _outside_a_handler = CAUSE.try_with(|cause| draft.inherit_from(cause));
    }
    draft.quiet |= super::attempt::is_quiet();
    draft
}

impl Draft {
    /// Other producers know nothing of our limits, and what they sent must not make a publish fail.
    pub(crate) fn inherit_from(&mut self, cause: &Message) {
        (self.cause, self.quiet) = (Some(cause.mark), cause.quiet);
        for name in [header::CORRELATION_ID, header::TENANT_ID, header::TRACEPARENT] {
            match cause.header(name).filter(|value| !value.is_empty() && !self.metadata.contains_key(name)) {
                Some(value) if is_label(value) => _ = self.metadata.insert(name, value.into()),
                Some(_) => {
                    tracing::warn!(header = name, "not inherited: too long, or holds control characters")
                }
                None => {}
            }
        }
        for name in [header::CORRELATION_ID, header::CAUSATION_ID] {
            let id = || if is_label(&cause.id) { cause.id.clone() } else { cause.mark.to_string() };
            self.metadata.entry(name).or_insert_with(id);
        }
    }
}
