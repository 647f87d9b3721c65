//! The loop that moves delayed events into the log.

use std::time::Duration;

use tokio::{sync::Notify, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{retry::Backoff, store::Store};

/// Rung by every publish with a delay, for the loops in this process.
pub(super) static DELAYED: Notify = Notify::const_new();

/// The pause starts at the first after such a publish, whose commit comes later, and doubles from there.
const BUSY_POLL: Duration = Duration::from_millis(25);
const IDLE_POLL: Duration = Duration::from_secs(1);

/// Runs until `stop`, and waits out outages. Any number may run at once.
pub(crate) async fn promote(store: Store, stop: CancellationToken) {
    let (mut pause, mut backoff) = (IDLE_POLL, Backoff::new());
    loop {
        let delayed = DELAYED.notified();
        let next = match stop.run_until_cancelled(store.promote_due()).await {
            None => return,
            Some(Ok(next)) => next,
            Some(Err(error)) => {
                backoff.wait("move due events into the log", &error, &stop).await;
                continue;
            }
        };
        backoff = Backoff::new();
        if next == Some(Duration::ZERO) {
            // Either it fell due just now, or an open transaction has cancelled it: look soon, then less often.
            pause = pause.min(IDLE_POLL / 4);
        }
        let wait = next.filter(|next| !next.is_zero()).map_or(pause, |next| next.min(pause));
        pause = IDLE_POLL.min(pause * 2);
        let rest = async {
            if tokio::time::timeout(wait, delayed).await.is_ok() {
                pause = BUSY_POLL;
                sleep(BUSY_POLL).await;
            }
        };
        stop.run_until_cancelled(rest).await;
    }
}
