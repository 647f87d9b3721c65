//! One call of a handler: its deadline, its panics, and who is to blame if it fails.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{Dispatcher, plan::Rules, retry::storable, settle::Verdict};
use crate::{
    HandlerError, Outcome, Result,
    handler::Call,
    message::Message,
    pipeline::{Work, guarded},
    store::{AnyTransaction, Fate, Role, Trouble, is_aborted, trouble_in},
};

/// A call that did not succeed.
pub(super) struct Failed {
    pub error: HandlerError,
    /// Its connection may be broken or still busy.
    pub cut_short: bool,
    /// Of a handler that runs at most once: it was reached, as no step stood in its way.
    pub entered: bool,
}

impl Dispatcher {
    /// Calls a handler, through the pipeline, for a message and the rest of its batch.
    pub(super) async fn call(
        &self,
        (message, others): (&Arc<Message>, &[Arc<Message>]),
        attempts: i32,
        rules: &Rules,
        tx: Option<&mut AnyTransaction<'_>>,
    ) -> Result<(), Failed> {
        let (group, attempt, outbox) = (&self.policy.name, attempts.unsigned_abs() + 1, &self.context.outbox);
        let call = Call { message: message.clone(), others, group, attempt, tx, outbox };
        let name = self.target.about(rules.route).map_or(&*message.record.topic, |(name, _)| name);
        let records = std::iter::once(message).chain(others).map(|message| &message.record);
        let mut entered = false;
        let handler: BoxFuture<'_, _> = match self.watcher.get().and_then(|watcher| watcher.obstacle()) {
            Some(error) => Box::pin(std::future::ready(Err(error))),
            None if rules.at_most_once => Box::pin(async {
                entered = true;
                self.target.call(rules.route, call).await
            }),
            None => self.target.call(rules.route, call),
        };
        let (result, cut_short) = if self.policy.pipeline.is_empty() || self.policy.role == Role::Relay {
            // A relay has its steps in its transport, where first sends pass them too.
            guarded("the handler", rules.timeout, handler).await
        } else {
            let work = Work { queue: group, name, records: records.collect() };
            self.policy.pipeline.handle(&work, rules.timeout, handler).await
        };
        if let Some(watcher) = self.watcher.get() {
            watcher.called(std::iter::once(message).chain(others).cloned().collect(), result.is_ok()).await;
        }
        result.map_err(|error| Failed { error, cut_short, entered })
    }

    /// Counts successes whose effects are committed.
    pub(super) fn succeeded(&self, messages: usize) {
        let counts = self.context.stats.counts();
        match self.policy.role {
            Role::Group => counts.handled.add(messages),
            Role::Relay => counts.relayed.add(messages),
        }
        self.board.succeeded();
    }

    /// Gives the error back as the message's own, unless the database is out. Then nothing is spent.
    pub(super) async fn blame(&self, Failed { error, cut_short, .. }: Failed) -> Result<HandlerError> {
        let trouble = trouble_in(error.causes());
        if trouble == Some(Trouble::Busy) {
            return Ok(HandlerError::transient(error));
        }
        if cut_short || trouble == Some(Trouble::Disconnected) {
            self.context.store.probe().await?;
        }
        Ok(error)
    }

    /// Where a failure leaves its message, after these attempts and failures.
    pub(super) async fn judge(
        &self,
        message: &Message,
        history: (i32, i32),
        rules: &Rules,
        failed: Failed,
    ) -> Result<Verdict> {
        let (entered, mut error) = (failed.entered, self.blame(failed).await?);
        self.watcher.get().inspect(|watcher| watcher.failed(message, &error));
        let (topic, id, text) = (&*message.record.topic, storable(&message.id), storable(&error.to_string()));
        match error.outcome() {
            outcome @ (Outcome::Skipped | Outcome::Stale) => {
                tracing::debug!(topic, id, ?outcome, reason = text, "a message is passed over");
                return Ok(Verdict::Finished(outcome));
            }
            _ if rules.at_most_once && entered => error = HandlerError::permanent(error),
            // Probes are a second apart, which no test should wait for.
            Outcome::Transient if self.watcher.get().is_none() => self.board.failed_transiently(message),
            _ => {}
        }
        let mut standing = rules.retry.after(history, &error);
        self.context.stats.counts().failures.add(1);
        let attempts = standing.attempts;
        match (&standing.fate, error.outcome()) {
            (Fate::Dead, _) => tracing::error!(topic, id, attempts, error = text, "a message is dead"),
            (_, Outcome::RetryAfter(delay)) => {
                tracing::debug!(topic, id, ?delay, reason = text, "a message is put off")
            }
            _ => tracing::warn!(topic, id, attempts, error = text, "a message failed, and will be retried"),
        }
        standing.fate = self.refine(message, self.timed(message, standing.fate));
        Ok(Verdict::Keep(standing))
    }
}

/// A failure to commit, in words that point at the handler where it is the handler's doing.
pub(super) fn commit_failure(error: sqlx::Error) -> Failed {
    let context = if is_aborted(&error) {
        "the handler returned Ok after one of its statements had failed"
    } else {
        "the handler's transaction did not commit"
    };
    Failed { error: anyhow::Error::new(error).context(context).into(), cut_short: false, entered: true }
}
