//! What a dispatcher runs its messages with.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use uuid::Uuid;

use super::Downstream;
use crate::{
    HandlerError, Result, Retry,
    message::{Fault, Message},
    store::{AnyTransaction, Ended, Slowdown, StoredState, ended_by, is_aborted},
};

/// A group's handlers, or a relay's transport.
#[async_trait::async_trait]
pub(crate) trait Target: Send + Sync {
    /// A [`Plan::Call`] names one by its place here.
    fn routes(&self) -> &[Rules];

    /// Corrects how a record has been read.
    fn read(&self, _message: &mut Arc<Message>) {}

    fn plan(&self, message: &Message) -> Plan;

    /// Returns how many of the messages it has dealt with, which in a transaction is all. The others come again.
    async fn call(&self, invocation: Invocation<'_, '_>) -> Result<usize, Failure>;

    /// How to store a message that came at this time and has [no handler](Plan::NoHandler). `None` is to skip it.
    async fn place(&self, _message: &Message, _came_at: Instant) -> Result<Option<(StoredState, String)>> {
        Ok(None)
    }

    /// Whether a call runs none of the user's handlers, and may be repeated. Its message then needs no second look before
    /// it, is deleted with others after it, and is never blamed for a crash. A failure is that of a call's first message.
    fn is_idempotent(&self) -> bool {
        false
    }

    /// What SQL in its handler's transaction makes the ids of events from.
    fn seed(&self, _message: &Message) -> Uuid {
        Uuid::nil()
    }

    /// Which [part](Downstream::part) of its route's downstream a message goes to.
    fn part(&self, message: &Message) -> Option<Arc<str>>;

    /// For operators, when this is out.
    fn describe(&self, downstream: &Downstream) -> Slowdown;

    /// What a key [needs](StoredState::Waiting) that waits for this downstream.
    fn label(&self, downstream: &Downstream) -> String;

    /// What a stored message's key needs, given the downstream that it waits for, if any.
    fn needs(&self, _message: &Message, downstream: Option<&Downstream>) -> String {
        downstream.map(|downstream| self.label(downstream)).unwrap_or_default()
    }

    /// Whether this binary can move a key on that needs this.
    fn knows(&self, _needs: &str) -> bool {
        true
    }
}

/// What is to be done with a message.
pub(crate) enum Plan {
    Call(usize),
    Ignore,
    NoHandler,
    /// Its envelope is broken, or a hook failed on it, or only an operator can tell whether it is a copy.
    Unreadable(Fault),
    /// Store it like this, for this reason.
    Store(StoredState, &'static str),
    /// Tell the pipeline's steps that it is dead of this.
    DeadLetter(String),
    /// Give a stored message this mark, before anything else.
    Remark(Uuid),
}

/// A route's own policy over its queue's.
pub(crate) struct Rules {
    /// As in "handler `orders::place`".
    pub title: Arc<str>,
    pub transaction: bool,
    pub timeout: Duration,
    pub retry: Retry,
    pub release_key: bool,
    pub at_most_once: bool,
    /// Its messages are stored before they run.
    pub stores_first: bool,
    pub batch_size: usize,
}

/// One call of a route.
pub(crate) struct Invocation<'a, 'c> {
    pub route: usize,
    /// One at least, and each key's in order.
    pub messages: &'a [Arc<Message>],
    /// From 1.
    pub attempt: u32,
    pub tx: Option<&'a mut AnyTransaction<'c>>,
}

/// A call that did not succeed.
pub(crate) struct Failure {
    pub error: HandlerError,
    /// Its connection may be broken or still busy.
    pub cut_short: bool,
    /// Of a handler that runs at most once: it was reached, as no step stood in its way.
    pub entered: bool,
    /// Some of its writes may have committed, so no message of the call may run again by itself.
    pub escaped: bool,
}

impl From<HandlerError> for Failure {
    fn from(error: HandlerError) -> Self {
        Self { error, cut_short: false, entered: true, escaped: false }
    }
}

impl Failure {
    /// In place of whatever the handler returned.
    pub(super) fn ended(how: Ended) -> Self {
        let kept = match how {
            Ended::Harmlessly => "nothing that it wrote has been kept",
            Ended::Openly => "anything that it wrote after that has been kept, so look before retrying",
        };
        let reason = format!("the handler ended its transaction by itself, with COMMIT or ROLLBACK: {kept}");
        Self { escaped: how == Ended::Openly, ..HandlerError::permanent(reason).into() }
    }

    /// In words that point at the handler where it is the handler's doing.
    pub(crate) fn to_commit(error: sqlx::Error) -> Self {
        if let Some(how) = ended_by(&error) {
            return Self::ended(how);
        }
        let context = if is_aborted(&error) {
            "the handler returned Ok after one of its statements had failed"
        } else {
            "the handler's transaction did not commit"
        };
        HandlerError::from(anyhow::Error::new(error).context(context)).into()
    }
}

/// How the test kit sees a dispatcher's work, disturbs it, and times its retries.
pub(crate) trait Observer: Send + Sync {
    /// The error that is to stand in for a handler's call.
    fn obstacle(&self) -> Option<HandlerError>;
    /// A call has ended, and nothing of it is committed. The dispatcher waits for this.
    fn called(&self, messages: &[Arc<Message>], succeeded: bool) -> BoxFuture<'static, ()>;
    /// This error is the message's own.
    fn failed(&self, message: &Message, error: &HandlerError);
    fn ignored(&self, message: &Message);
    /// The delay to store in place of this one.
    fn postpone(&self, message: &Message, delay: Duration) -> Duration;
}
