//! What a test sees of its world, as an operator would.

use omnibox::admin::{Events, QueueStatus, RelayStatus, Slowdown, Status};

use super::{TestDriver, World, eventually};

impl<DB: TestDriver> World<DB> {
    pub(crate) async fn status(&self) -> Status {
        self.admin.status().await.unwrap()
    }

    /// Over all relays and groups.
    async fn total(&self, count: impl Fn(&QueueStatus) -> u64) -> i64 {
        self.status().await.queues().map(count).sum::<u64>().cast_signed()
    }

    pub(crate) async fn all_stored(&self) -> i64 {
        self.total(|queue| queue.waiting.value + queue.dead.value + queue.unhandled.value).await
    }

    pub(crate) async fn dead(&self) -> i64 {
        self.total(|queue| queue.dead.value).await
    }

    pub(crate) async fn held_keys(&self) -> i64 {
        self.total(|queue| queue.held_keys.value).await
    }

    pub(crate) async fn delayed(&self) -> i64 {
        self.status().await.delayed.value.cast_signed()
    }

    pub(crate) async fn logged(&self) -> i64 {
        self.admin.events(Events::all(), usize::MAX).await.unwrap().len() as i64
    }

    pub(crate) async fn leaders(&self) -> usize {
        self.status().await.relays.iter().filter(|relay| relay.leader.is_some()).count()
    }

    /// Waits until a stored event of the relay has failed again.
    pub(crate) async fn until_retried(&self) {
        let failures =
            |event: &omnibox::admin::StoredMessage| event.setbacks.iter().map(|each| each.times).sum::<u32>();
        // Until it has started, the relay is unknown.
        eventually!(self.leaders().await > 0);
        eventually!(self.unsent().await.iter().any(|event| failures(event) > 1));
    }

    /// Waits until a relay has saved that it has nothing left to send.
    pub(crate) async fn until_sent_by(&self, relay: &str) {
        let is_done = |each: &RelayStatus| each.common.queue.name() == relay && each.backlog.value == 0;
        eventually!(self.status().await.relays.iter().any(is_done));
    }

    pub(crate) async fn until_sent(&self) {
        self.until_sent_by("default").await;
    }

    /// Of all relays and groups.
    pub(crate) async fn slowdowns(&self) -> Vec<Slowdown> {
        self.status().await.queues().flat_map(|queue| queue.slowdowns.clone()).collect()
    }
}
