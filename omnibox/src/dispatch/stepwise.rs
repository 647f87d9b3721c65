//! Running a dispatcher by hand, one job at a time and with no task of its own, for the test kit.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use super::{Dispatcher, job::Job, plan::Plan};
use crate::{HandlerError, Result, message::Message, store::Fate};

/// Sees, and may disturb, the work of a dispatcher that is run by hand.
pub(crate) trait Watcher: Send + Sync {
    /// The error that is to stand in for a handler's call.
    fn obstacle(&self) -> Option<HandlerError>;
    /// A call has ended, and nothing of it is committed. The dispatcher waits for this.
    fn called(&self, messages: Vec<Arc<Message>>, succeeded: bool) -> BoxFuture<'static, ()>;
    /// This error is the message's own.
    fn failed(&self, message: &Message, error: &HandlerError);
    fn ignored(&self, message: &Message);
    /// The delay to store in place of this one.
    fn postpone(&self, message: &Message, delay: Duration) -> Duration;
}

impl Dispatcher {
    pub(crate) fn watch(&self, watcher: Arc<dyn Watcher>) {
        self.watcher.get_or_init(|| watcher);
    }

    /// Runs what has been submitted and what is due, until neither is left. It does not wait out a database.
    pub(crate) async fn run_ready(&self) -> Result<()> {
        loop {
            self.run_board().await?;
            self.claim_once().await?;
            if self.lanes.lock().held.is_empty() {
                return Ok(());
            }
        }
    }

    async fn run_board(&self) -> Result<()> {
        let mut next = None;
        while let Some(mut job) = next.or_else(|| self.board.finish(None, None)) {
            next = match (self.plan(&job), &job) {
                (Plan::Batch(rules), Job::Arrived(first)) => {
                    self.in_batch(first, &rules, self.forming.turn().await).await
                }
                (plan, _) => self.run_job(&mut job, plan).await?,
            };
        }
        Ok(())
    }

    /// Leaves the delay after a failure to the watcher's clock.
    pub(super) fn timed(&self, message: &Message, fate: Fate) -> Fate {
        match (self.watcher.get(), fate) {
            (Some(watcher), Fate::Waiting { delay, needs }) => {
                Fate::Waiting { delay: watcher.postpone(message, delay), needs }
            }
            (Some(watcher), Fate::Dying(delay)) => Fate::Dying(watcher.postpone(message, delay)),
            (_, fate) => fate,
        }
    }
}
