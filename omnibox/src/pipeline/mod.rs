//! Steps around the handling and the publishing of records.

mod breaker;
mod chain;
mod dead_letters;

use std::fmt;

pub use breaker::CircuitBreaker;
pub use chain::Next;
pub(crate) use chain::Pipeline;
pub use dead_letters::DeadLetters;

use crate::{HandlerResult, Record, store::Queue};

/// Something that runs around each call of a group's handlers, or each send of a relay. Implement it under
/// [`async_trait`](crate::async_trait), and add it with `Group::step` or `Relay::step`.
///
/// ```
/// use omnibox::{HandlerResult, async_trait, pipeline::{Next, Step, Work}};
///
/// struct Timed;
///
/// #[async_trait]
/// impl Step for Timed {
///     async fn around(&self, work: &Work<'_>, next: Next<'_>) -> HandlerResult {
///         let began = std::time::Instant::now();
///         let result = next.run().await;
///         println!("{} took {:?}", work.name(), began.elapsed());
///         result
///     }
/// }
/// ```
#[async_trait::async_trait]
pub trait Step: Send + Sync + 'static {
    /// Runs `next`, or does not, and says how the work ends. A handler's timeout or panic comes out of `next`
    /// as an error.
    ///
    /// The trap is that `Ok` means "never again": if `next` failed or did not run, the record is skipped, and
    /// nothing that a handler wrote is kept. A handler's transaction commits after the steps, so it can still fail.
    async fn around(&self, _work: &Work<'_>, next: Next<'_>) -> HandlerResult {
        next.run().await
    }

    /// Told of each message that has failed for good, whatever the cause. It is called again, across restarts,
    /// until every step has returned `Ok`; only then is the message dead. It may hear of one twice.
    async fn dead(&self, _letter: &DeadLetter<'_>) -> HandlerResult {
        Ok(())
    }
}

/// What a [`Step`] runs around.
#[derive(Debug)]
pub struct Work<'a> {
    pub(crate) queue: &'a Queue,
    pub(crate) name: &'a str,
    pub(crate) records: Vec<&'a Record>,
}

impl Work<'_> {
    /// The group or the relay.
    pub fn queue(&self) -> &Queue {
        self.queue
    }

    /// The handler's path; in a relay, the topic.
    pub fn name(&self) -> &str {
        self.name
    }

    /// One record, or a batch handler's many.
    pub fn records(&self) -> &[&Record] {
        &self.records
    }
}

/// A message that has failed for good.
#[non_exhaustive]
pub struct DeadLetter<'a> {
    /// The group or the relay.
    pub queue: &'a Queue,
    /// The id that its producer gave it, or else its place on the broker.
    pub id: &'a str,
    /// As it came.
    pub record: &'a Record,
    /// Attempts spent.
    pub attempts: u32,
    /// The last error. It may quote the payload.
    pub reason: &'a str,
}

/// Leaves out the reason.
impl fmt::Debug for DeadLetter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetter").field("queue", &self.queue).field("id", &self.id).finish_non_exhaustive()
    }
}
