//! Publishes on a schedule, and notes when each event passes each point.

use std::{
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::{runtime::Handle, task};

use crate::{
    harness::{Column, Counter, TICK, reach},
    workload::{Order, Workload},
};

/// 500 events a second.
const INTERVAL: Duration = Duration::from_millis(2);
/// Events that open the pool's connections and prepare their statements, and are not timed.
const WARM_UP: usize = 250;

pub(super) const COLUMNS: &[Column] = &[
    Column("p99 ms", 2),
    Column("p50 ms", 2),
    Column("p99 from before commit", 2),
    Column("p50 from before commit", 2),
    Column("p99 end to end", 2),
    Column("p50 end to end", 2),
];
/// Each gives two of the columns.
const STRETCHES: [(Point, Point); 3] =
    [(Point::Committed, Point::Entered), (Point::Committing, Point::Entered), (Point::Due, Point::Inserted)];

#[derive(Clone, Copy)]
enum Point {
    Due,
    Committing,
    Committed,
    Entered,
    Inserted,
}

#[derive(Clone)]
pub(super) struct Timeline {
    orders: Arc<[Order]>,
    times: Arc<[[OnceLock<Instant>; 5]]>,
    handled: Counter,
}

impl Timeline {
    pub(super) fn new(workload: Workload, samples: u64) -> Self {
        let orders = workload.orders(samples + WARM_UP as u64);
        let times = orders.iter().map(|_| Default::default()).collect();
        Self { orders: orders.into(), times, handled: Counter::default() }
    }

    pub(super) fn events(&self) -> u64 {
        self.orders.len() as u64
    }

    /// Starts each transaction when it is due, whether or not the earlier ones have ended, and waits for the handlers.
    pub(super) async fn play<F>(&self, publish: impl Fn(Self, Order) -> F + Send + 'static) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let handled = async || Ok(self.handled.get());
        // Once one event has come through, the relay leads and the group has joined.
        publish(self.clone(), self.orders[0].clone()).await?;
        reach(handled, 1, TICK).await?;

        let (timeline, runtime) = (self.clone(), Handle::current());
        // On a thread, because tokio's timer rounds up to a millisecond.
        let pace = move || {
            let mut due = Instant::now();
            Vec::from_iter(timeline.orders[1..].iter().map(|order| {
                due += INTERVAL;
                thread::sleep(due.saturating_duration_since(Instant::now()));
                timeline.note(order.number, Point::Due, due);
                runtime.spawn(publish(timeline.clone(), order.clone()))
            }))
        };
        for transaction in task::spawn_blocking(pace).await? {
            transaction.await??;
        }
        reach(handled, self.events(), TICK).await.map(drop)
    }

    /// Times the commit of the transaction that published this event.
    pub(super) async fn commit<T>(&self, number: i64, commit: impl Future<Output = T>) -> T {
        self.around(number, Point::Committing, Point::Committed, commit).await
    }

    /// Times the whole of this event's handler.
    pub(super) async fn handle<T>(&self, number: i64, handler: impl Future<Output = T>) -> T {
        let outcome = self.around(number, Point::Entered, Point::Inserted, handler).await;
        self.handled.add(1);
        outcome
    }

    async fn around<T>(&self, number: i64, before: Point, after: Point, work: impl Future<Output = T>) -> T {
        self.note(number, before, Instant::now());
        let outcome = work.await;
        self.note(number, after, Instant::now());
        outcome
    }

    fn note(&self, number: i64, point: Point, time: Instant) {
        self.times[number as usize][point as usize].get_or_init(|| time);
    }

    /// One for each of [`COLUMNS`].
    pub(super) fn figures(&self) -> Result<Vec<f64>> {
        let mut figures = Vec::new();
        for (from, to) in STRETCHES {
            let lengths = self.times[WARM_UP..].iter().map(|times| {
                let (from, to) = (*times[from as usize].get()?, *times[to as usize].get()?);
                // Negative if a handler is entered before the commit returns. An `Instant`'s difference stops at zero.
                Some(((to - from).as_secs_f64() - (from - to).as_secs_f64()) * 1e3)
            });
            let mut lengths: Vec<_> = lengths.collect::<Option<_>>().context("an event was not timed")?;
            lengths.sort_by(f64::total_cmp);
            figures.extend([99, 50].map(|percent| lengths[(lengths.len() * percent).div_ceil(100) - 1]));
        }
        Ok(figures)
    }
}
