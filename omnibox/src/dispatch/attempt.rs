//! One call of a handler: its deadline, its panics, and who is to blame if it fails.

use std::{any::Any, panic::AssertUnwindSafe};

use futures_util::FutureExt as _;

use super::{Dispatcher, job::Job, retry::storable};
use crate::{
    Error, HandlerError, Result,
    handler::Call,
    message::Message,
    router::RouteId,
    store::{AnyTransaction, Fate, Role, Standing, Trouble, is_aborted, trouble_in},
};

/// A call that did not succeed.
pub(super) struct Failed {
    pub error: HandlerError,
    /// Its connection may be broken or still busy.
    pub cut_short: bool,
}

impl Dispatcher {
    pub(super) async fn call(
        &self,
        job: &Job,
        route: RouteId,
        tx: Option<&mut AnyTransaction<'_>>,
    ) -> Result<(), Failed> {
        let call = Call {
            message: job.message().clone(),
            group: &self.policy.name,
            attempt: job.history().0.unsigned_abs() + 1,
            tx,
            outbox: &self.context.outbox,
        };
        let (timeout, running) = (self.policy.timeout, self.target.call(route, call));
        let cut_short = |why: String| Failed { error: why.into(), cut_short: true };
        match tokio::time::timeout(timeout, AssertUnwindSafe(running).catch_unwind()).await {
            Ok(Ok(result)) => result.map_err(|error| Failed { error, cut_short: false }),
            Ok(Err(panic)) => Err(cut_short(format!("the handler panicked: {}", panic_message(&*panic)))),
            Err(_) => Err(cut_short(format!("the handler timed out after {timeout:?}"))),
        }
    }

    /// A relay's events wait by topic, so that slow sends to a sick one cannot take every worker.
    pub(super) fn by_topic(&self, message: &Message, fate: Fate) -> Fate {
        match (self.policy.role, fate) {
            (Role::Relay, Fate::Waiting { delay, .. }) => {
                Fate::Waiting { delay, needs: message.record.topic.to_string() }
            }
            (_, fate) => fate,
        }
    }

    /// Counts a success whose effects are committed.
    pub(super) fn succeeded(&self) {
        let counts = self.context.stats.counts();
        match self.policy.role {
            Role::Group => counts.handled.add(1),
            Role::Relay => counts.relayed.add(1),
        }
        self.board.succeeded();
    }

    /// Where a failure leaves its message. An error here means that the database is out, and nothing is spent.
    pub(super) async fn judge(&self, job: &Job, Failed { mut error, cut_short }: Failed) -> Result<Standing> {
        let trouble = trouble_in(error.causes());
        if trouble == Some(Trouble::Busy) {
            error = HandlerError::transient(error);
        } else if cut_short || trouble == Some(Trouble::Disconnected) {
            self.context.store.probe().await.map_err(Error::Database)?;
        }
        let (message, mut standing) = (job.message(), self.policy.retry.after(job.history(), &error));
        standing.fate = self.by_topic(message, standing.fate);
        self.context.stats.counts().failures.add(1);
        if error.is_transient() {
            self.board.failed_transiently(message);
        }
        let (topic, id, error) =
            (&*message.record.topic, storable(&message.id), storable(&error.to_string()));
        if standing.fate == Fate::Dead {
            tracing::error!(topic, id, standing.attempts, error, "a message is dead, and holds its key");
        } else {
            tracing::warn!(topic, id, standing.attempts, error, "a message failed, and will be retried");
        }
        Ok(standing)
    }
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("(no message)")
}

/// A failure to commit, in words that point at the handler where it is the handler's doing.
pub(super) fn commit_failure(error: sqlx::Error) -> Failed {
    let context = if is_aborted(&error) {
        "the handler returned Ok after one of its statements had failed"
    } else {
        "the handler's transaction did not commit"
    };
    Failed { error: anyhow::Error::new(error).context(context).into(), cut_short: false }
}
