//! The scheduler as workers share it, on the real clock.

use std::{pin::pin, time::Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Schedulable, Scheduler, Unit};

pub(in crate::dispatch) struct SharedScheduler<M> {
    scheduler: Mutex<Scheduler<M>>,
    more: Notify,
}

impl<M: Schedulable> SharedScheduler<M> {
    pub(in crate::dispatch) fn new(scheduler: Scheduler<M>) -> Self {
        Self { scheduler: Mutex::new(scheduler), more: Notify::new() }
    }

    pub(in crate::dispatch) fn look<T>(&self, look: impl FnOnce(&Scheduler<M>) -> T) -> T {
        look(&self.scheduler.lock())
    }

    /// One worker is woken, and wakes the next as it takes its unit.
    pub(in crate::dispatch) fn change<T>(&self, change: impl FnOnce(&mut Scheduler<M>) -> T) -> T {
        let mut scheduler = self.scheduler.lock();
        let changed = change(&mut scheduler);
        if scheduler.needs_worker() {
            self.more.notify_one();
        }
        changed
    }

    pub(in crate::dispatch) fn finish(&self, unit: Unit<M>) {
        self.change(|scheduler| scheduler.finish(unit, Instant::now()));
    }

    pub(in crate::dispatch) async fn next(&self) -> Unit<M> {
        loop {
            let mut more = pin!(self.more.notified());
            let wakes_at = {
                let mut scheduler = self.scheduler.lock();
                if let Some(unit) = scheduler.next(Instant::now()) {
                    if scheduler.needs_worker() {
                        self.more.notify_one();
                    }
                    return unit;
                }
                more.as_mut().enable();
                scheduler.wakes_at()
            };
            match wakes_at {
                Some(at) => _ = tokio::time::timeout_at(at.into(), more).await,
                None => more.await,
            }
        }
    }
}
