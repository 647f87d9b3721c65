//! Steps in order, and what lies inside them.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::{FutureExt as _, future::BoxFuture};

use super::{DeadLetter, Step, Work};
use crate::{
    HandlerError, HandlerResult, Outcome, Record,
    outcome::{guarded, guarded_send},
    store::Queue,
    transport::Publisher,
};

/// How much longer than a handler its steps may take, so that they see it time out.
const LEEWAY: Duration = Duration::from_secs(1);
const DEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Outermost first.
#[derive(Clone, Default)]
pub(crate) struct Pipeline(Vec<Arc<dyn Step>>);

/// The steps inside this one, and then the handler or the send.
#[must_use = "unless `run` is awaited, the record is skipped"]
pub struct Next<'a> {
    steps: &'a [Arc<dyn Step>],
    work: &'a Work<'a>,
    innermost: BoxFuture<'a, HandlerResult>,
}

impl Next<'_> {
    /// Runs them.
    ///
    /// # Errors
    /// Those of the inner steps, and of the handler or the send, whose timeout or panic is one too.
    pub async fn run(self) -> HandlerResult {
        match self.steps {
            [step, steps @ ..] => step.around(self.work, Next { steps, ..self }).await,
            [] => self.innermost.await,
        }
    }
}

impl Pipeline {
    pub(crate) fn push(&mut self, step: impl Step) {
        self.0.push(Arc::new(step));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Like [`guarded`], with the steps around the handler.
    pub(crate) async fn handle(
        &self,
        work: &Work<'_>,
        timeout: Duration,
        handler: BoxFuture<'_, HandlerResult>,
    ) -> (HandlerResult, bool) {
        let (handler, mut succeeded, mut cut_short) =
            (guarded("the handler", timeout, handler), false, false);
        let innermost = async {
            // Stays so if a step drops it halfway.
            cut_short = true;
            let result;
            (result, cut_short) = handler.await;
            succeeded = result.is_ok();
            result
        };
        let steps = Next { steps: &self.0, work, innermost: innermost.boxed() }.run();
        let (result, steps_cut_short) = guarded("a step", self.deadline(timeout), steps).await;
        // Half of a handler's work must not commit because a step swallowed its error.
        let kept = |()| if succeeded { Ok(()) } else { Err(HandlerError::skip("a step passed it over")) };
        (result.and_then(kept), cut_short || steps_cut_short)
    }

    /// How long the steps may take around something that has this timeout.
    pub(crate) fn deadline(&self, timeout: Duration) -> Duration {
        if self.is_empty() { timeout } else { timeout + LEEWAY }
    }

    /// Puts the steps around each of a relay's sends.
    pub(crate) fn around(
        &self,
        relay: &str,
        timeout: Duration,
        publisher: Arc<dyn Publisher>,
    ) -> Arc<dyn Publisher> {
        Arc::new(Stepped { pipeline: self.clone(), relay: Queue::relay(relay), timeout, publisher })
    }

    pub(crate) async fn dead_letter(&self, letter: &DeadLetter<'_>) -> HandlerResult {
        for step in &self.0 {
            guarded("a step", DEAD_TIMEOUT, async { step.dead(letter).await }).await.0?;
        }
        Ok(())
    }
}

struct Stepped {
    pipeline: Pipeline,
    relay: Queue,
    timeout: Duration,
    publisher: Arc<dyn Publisher>,
}

#[async_trait::async_trait]
impl Publisher for Stepped {
    async fn publish(&self, record: &Record) -> HandlerResult {
        let send = guarded_send(self.timeout, self.publisher.publish(record));
        let work = Work { queue: &self.relay, name: record.topic(), records: vec![record] };
        let sent = Next { steps: &self.pipeline.0, work: &work, innermost: send.boxed() }.run().await;
        if let Outcome::Skipped | Outcome::Stale = Outcome::of(&sent) { Ok(()) } else { sent }
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} steps", self.0.len())
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").field("steps", &self.steps.len()).finish_non_exhaustive()
    }
}
