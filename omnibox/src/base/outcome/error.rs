//! How a handler fails.

use std::{any::Any, error::Error, fmt, time::Duration};

use super::text::one_line;

type BoxError = Box<dyn Error + Send + Sync>;

/// What a handler returns.
pub type HandlerResult<T = ()> = Result<T, HandlerError>;

/// A handler's failure. `?` makes one from any error; that one is retried with backoff, and spends an attempt.
///
/// Call [`ResultExt::permanent`] or [`ResultExt::transient`] on a result to say otherwise.
pub struct HandlerError {
    outcome: Outcome,
    source: BoxError,
}

/// How a call of a handler ends. All but `Done` undo what it wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It returned `Ok`.
    Done,
    /// See [`HandlerError::skip`].
    Skipped,
    /// See [`HandlerError::stale`].
    Stale,
    /// See [`HandlerError::retry_after`].
    RetryAfter(Duration),
    /// See [`HandlerError::transient`].
    Transient,
    /// Any other error, a panic or a timeout: it is retried with backoff, and spends an attempt.
    Failed,
    /// See [`HandlerError::permanent`].
    Permanent,
}

impl Outcome {
    /// The outcome of a handler's result.
    pub fn of(result: &HandlerResult) -> Self {
        result.as_ref().map_or_else(HandlerError::outcome, |()| Self::Done)
    }
}

impl HandlerError {
    /// No retry would help: the message is dead at once, and holds its key.
    pub fn permanent(error: impl Into<Self>) -> Self {
        Self { outcome: Outcome::Permanent, ..error.into() }
    }

    /// Something that the handler needs is out: the message is retried for as long as that lasts, and spends no attempt.
    pub fn transient(error: impl Into<Self>) -> Self {
        Self { outcome: Outcome::Transient, ..error.into() }
    }

    /// The message is not for this handler. It is marked, counted and not stored, and its key moves on.
    pub fn skip(reason: impl Into<Self>) -> Self {
        Self { outcome: Outcome::Skipped, ..reason.into() }
    }

    /// Something newer has overtaken the message. Like [`skip`](Self::skip), but counted apart.
    pub fn stale(reason: impl Into<Self>) -> Self {
        Self { outcome: Outcome::Stale, ..reason.into() }
    }

    /// The message is to run again after this long, a year at most. It holds its key, and spends no attempt.
    pub fn retry_after(delay: Duration, reason: impl Into<Self>) -> Self {
        Self { outcome: Outcome::RetryAfter(delay), ..reason.into() }
    }

    pub(crate) fn with_outcome(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }

    /// What this means for the message.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Whether the message would be dead at once.
    pub fn is_permanent(&self) -> bool {
        self.outcome == Outcome::Permanent
    }

    /// Whether something that the handler needs is out.
    pub fn is_transient(&self) -> bool {
        self.outcome == Outcome::Transient
    }

    /// The first error of type `E` among the causes.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.causes().find_map(|cause| cause.downcast_ref())
    }

    pub(crate) fn causes(&self) -> impl Iterator<Item = &(dyn Error + 'static)> {
        anyhow::Chain::new(&*self.source)
    }
}

impl<E: Into<BoxError> + 'static> From<E> for HandlerError {
    fn from(error: E) -> Self {
        // Boxing an `anyhow::Error` the usual way hides its root from `downcast_ref`.
        let mut slot = Some(error);
        let any: &mut dyn Any = &mut slot;
        let unwrapped = any.downcast_mut::<Option<anyhow::Error>>().and_then(Option::take);
        let source = unwrapped
            .map(anyhow::Error::reallocate_into_boxed_dyn_error_without_backtrace)
            .or_else(|| slot.map(Into::into))
            .expect("the error is in one of the two");
        Self { outcome: Outcome::Failed, source }
    }
}

/// The error and its causes on one line.
impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&one_line(self.causes()))
    }
}

impl fmt::Debug for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.outcome)
    }
}

/// Says what the error in a `Result` means, ahead of `?`.
pub trait ResultExt<T>: Sealed {
    /// See [`HandlerError::permanent`].
    fn permanent(self) -> HandlerResult<T>;
    /// See [`HandlerError::transient`].
    fn transient(self) -> HandlerResult<T>;
}

/// No other crate can name it, so [`ResultExt`] can gain methods.
pub trait Sealed {}

impl<T, E> Sealed for Result<T, E> {}

impl<T, E: Into<HandlerError>> ResultExt<T> for Result<T, E> {
    fn permanent(self) -> HandlerResult<T> {
        self.map_err(HandlerError::permanent)
    }

    fn transient(self) -> HandlerResult<T> {
        self.map_err(HandlerError::transient)
    }
}
