//! One call of a handler: its deadline, its panics, and who is to blame if it fails.

use std::{sync::Arc, time::Instant};

use futures_util::future::BoxFuture;
use tracing::{Instrument as _, Span};

use super::{Dispatcher, plan::Rules, settle::Verdict};
use crate::{
    HandlerError, Outcome, Result,
    draft::attempt::{Attempt, Causes},
    handler::Call,
    message::Message,
    observe::spans,
    outcome::{guarded, storable},
    pipeline::Work,
    store::{
        AnyTransaction, Custody, Ended, Fate, Role, Trouble, Tx, ended_by, is_aborted, is_deadlock,
        trouble_in,
    },
};

/// A call that did not succeed.
pub(super) struct Failed {
    pub error: HandlerError,
    /// Its connection may be broken or still busy.
    pub cut_short: bool,
    /// Of a handler that runs at most once: it was reached, as no step stood in its way.
    pub entered: bool,
    /// Some of its writes may have committed, so no message of the call may run again by itself.
    pub escaped: bool,
}

impl Failed {
    fn new(error: HandlerError) -> Self {
        Self { error, cut_short: false, entered: true, escaped: false }
    }

    /// In place of whatever the handler returned.
    pub(super) fn ended(how: Ended) -> Self {
        let kept = match how {
            Ended::Harmlessly => "nothing that it wrote has been kept",
            Ended::Openly => "anything that it wrote after that has been kept, so look before retrying",
        };
        let reason = format!("the handler ended its transaction by itself, with COMMIT or ROLLBACK: {kept}");
        Self { escaped: how == Ended::Openly, ..Self::new(HandlerError::permanent(reason)) }
    }
}

impl Dispatcher {
    /// Calls a handler, through the pipeline, for a message and the rest of its batch.
    pub(super) async fn call(
        &self,
        (message, others): (&Arc<Message>, &[Arc<Message>]),
        attempts: i32,
        rules: &Rules,
        mut tx: Option<&mut AnyTransaction<'_>>,
    ) -> Result<(), Failed> {
        let (group, attempt, outbox) = (&self.policy.name, attempts.unsigned_abs() + 1, &self.context.outbox);
        if let Some(tx) = tx.as_mut().filter(|_| message.quiet) {
            tx.silence().await.map_err(commit_failure)?;
        }
        let marks = || std::iter::once(message).chain(others).map(|message| message.mark).collect();
        let publishing = Attempt {
            quiet: message.quiet,
            connection: tx.as_deref().map(AnyTransaction::address),
            salt: self.salt(message),
            topic: message.record.topic.clone(),
            causes: if rules.batch_size.is_some() {
                Causes::Batch(marks())
            } else {
                Causes::One(message.mark)
            },
            ordinals: Default::default(),
        };
        let call = Call { message: message.clone(), others, group, attempt, tx, outbox };
        let name = self.target.about(rules.route).map_or(&*message.record.topic, |(name, _)| name);
        let records = std::iter::once(message).chain(others).map(|message| &message.record);
        let (mut entered, began, span) = (false, Instant::now(), self.span((message, others), name, attempt));
        let _duty =
            self.context.health.duty(format!("handler `{name}`"), rules.timeout + self.context.process.lease);
        let handler: BoxFuture<'_, _> = match self.watcher.get().and_then(|watcher| watcher.obstacle()) {
            Some(error) => Box::pin(std::future::ready(Err(error))),
            None if rules.at_most_once => Box::pin(async {
                entered = true;
                self.target.call(rules.route, call).await
            }),
            None => self.target.call(rules.route, call),
        };
        let run = async {
            if self.policy.pipeline.is_empty() || self.policy.role == Role::Relay {
                // A relay has its steps in its transport, where first sends pass them too.
                guarded("the handler", rules.timeout, handler).await
            } else {
                let work = Work { queue: &self.known_as, name, records: records.collect() };
                self.policy.pipeline.handle(&work, rules.timeout, handler).await
            }
        };
        let (result, cut_short) = publishing.scope(run).instrument(span.clone()).await;
        spans::end(&span, &result);
        if self.policy.role == Role::Group {
            self.context.stats.counts().called(name, began.elapsed());
        }
        if result.is_ok() {
            self.board.succeeded(rules.route);
        }
        if let Some(watcher) = self.watcher.get() {
            watcher.called(std::iter::once(message).chain(others).cloned().collect(), result.is_ok()).await;
        }
        result.map_err(|error| Failed { cut_short, entered, ..Failed::new(error) })
    }

    /// Like [`Self::call`], in a transaction.
    pub(super) async fn call_in(
        &self,
        (tx, custody): (&mut Tx<'_>, &Custody),
        messages: (&Arc<Message>, &[Arc<Message>]),
        attempts: i32,
        rules: &Rules,
    ) -> Result<(), Failed> {
        let Err(failed) = self.call(messages, attempts, rules, Some(custody.lend(tx))).await else {
            return Ok(());
        };
        let ended = custody.inquire(tx, failed.cut_short).await;
        Err(Failed { cut_short: failed.cut_short, ..ended.map_or(failed, Failed::ended) })
    }

    fn span(&self, (first, others): (&Message, &[Arc<Message>]), handler: &str, attempt: u32) -> Span {
        let (system, name) = (self.context.system, &self.policy.name);
        match self.policy.role {
            Role::Group => spans::process(system, name, handler, attempt, (first, others)),
            Role::Relay => spans::send(system, name, &first.record),
        }
    }

    /// Counts successes whose effects are committed.
    pub(super) fn succeeded(&self, messages: &[Arc<Message>]) {
        let counts = self.context.stats.counts();
        match self.policy.role {
            Role::Group => counts.committed(messages),
            Role::Relay => counts.relayed.add(messages.len()),
        }
    }

    /// Gives the error back as the message's own, unless the database is out. Then nothing is spent.
    pub(super) async fn blame(&self, Failed { error, cut_short, .. }: Failed) -> Result<HandlerError> {
        let trouble = trouble_in(error.causes());
        if trouble == Some(Trouble::Busy) {
            return Ok(HandlerError::transient(error));
        }
        // The database chose it to give way, and might as well have chosen the other.
        if error.outcome() == Outcome::Failed && error.causes().any(is_deadlock) {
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
        let (topic, id, text) = (&*message.record.topic, storable(&message.id), message.loggable(&error));
        match error.outcome() {
            outcome @ (Outcome::Skipped | Outcome::Stale) => {
                tracing::debug!(topic, id, ?outcome, reason = text, "a message is passed over");
                return Ok(Verdict::Finished(outcome));
            }
            _ if rules.at_most_once && entered => error = HandlerError::permanent(error),
            _ => {}
        }
        let mut standing = rules.retry.after(history, &error);
        // Probes are a second apart, which no test should wait for. A relay's events wait by topic.
        if let (Outcome::Transient, Role::Group, None, Fate::Waiting { needs, .. }) =
            (error.outcome(), self.policy.role, self.watcher.get(), &mut standing.fate)
        {
            *needs = self.downstream_of(rules.route);
            if self.board.failed_transiently(rules.route, message.lane) {
                let handler = self.target.about(rules.route).map(|(name, _)| name);
                tracing::warn!(handler, "many keys have failed transiently: only probing until one succeeds");
            }
        }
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
    if let Some(how) = ended_by(&error) {
        return Failed::ended(how);
    }
    let context = if is_aborted(&error) {
        "the handler returned Ok after one of its statements had failed"
    } else {
        "the handler's transaction did not commit"
    };
    Failed::new(anyhow::Error::new(error).context(context).into())
}
