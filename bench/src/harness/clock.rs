//! One way of timing, for omnibox and for the baselines.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use omnibox::{Omnibox, observe::Stats};

pub(crate) const TICK: Duration = Duration::from_millis(5);
const STALL: Duration = Duration::from_secs(30);

/// What a baseline has finished so far.
#[derive(Clone, Default)]
pub(crate) struct Counter(Arc<AtomicU64>);

impl Counter {
    /// Returns the new count.
    pub(crate) fn add(&self, count: u64) -> u64 {
        self.0.fetch_add(count, SeqCst) + count
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

/// The part of a run that is timed, by the count at either end.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    from: u64,
    to: u64,
    total: u64,
    limit: Option<Duration>,
}

impl Span {
    /// From the first to the last, which leaves out connecting and joining a group.
    pub(crate) fn whole(total: u64) -> Self {
        Self { from: 1, to: total, total, limit: None }
    }

    /// Without the first and the last tenth. An idempotent producer can take half a second to start, and
    /// a sender that reads ahead meanwhile would have that work for free.
    pub(crate) fn middle(total: u64) -> Self {
        Self { from: total / 10, to: total - total / 10, total, limit: None }
    }

    /// Ends the run with [`CutShort`] this long after its first event.
    pub(crate) fn within(self, limit: Option<Duration>) -> Self {
        Self { limit, ..self }
    }
}

/// The result of one run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    pub per_second: f64,
    pub seconds: f64,
}

impl Rate {
    fn between((started, first): (Instant, u64), (ended, last): (Instant, u64)) -> Self {
        let seconds = (ended - started).as_secs_f64();
        Self { per_second: (last - first) as f64 / seconds, seconds }
    }
}

impl From<Rate> for Vec<f64> {
    fn from(rate: Rate) -> Self {
        vec![rate.per_second, rate.seconds]
    }
}

/// The rate of a run that met its time limit. It is an error, so that it passes the checks of arrival by.
#[derive(Debug)]
pub(super) struct CutShort(pub Rate);

impl fmt::Display for CutShort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cut short at {:.0} a second", self.0.per_second)
    }
}

/// Runs a service until `count` reaches the total.
pub(crate) async fn time_service(service: Omnibox, count: fn(&Stats) -> u64, span: Span) -> Result<Rate> {
    let stats = service.stats();
    run_during(service, watch(|| count(&stats), span)).await
}

/// Runs a service until `wait` ends, and fails if it had to retry or repeat anything.
pub(crate) async fn run_during<T>(service: Omnibox, wait: impl Future<Output = Result<T>>) -> Result<T> {
    let (stats, mut result) = (service.stats(), None);
    service.run_until(async { result = Some(wait.await) }).await?;
    ensure!(stats.failures() + stats.duplicates() == 0, "the run was not clean: {stats:?}");
    result.context("the service stopped early")?
}

/// Runs a baseline, which counts up to the total, on the worker threads, where omnibox runs too.
pub(crate) async fn time_task<F>(span: Span, work: impl FnOnce(Counter) -> F) -> Result<Rate>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let done = Counter::default();
    let task = tokio::spawn(work(done.clone()));
    Ok(tokio::try_join!(watch(|| done.get(), span), async { task.await? })?.0)
}

/// Times a count that something else raises.
pub(crate) async fn watch(count: impl Fn() -> u64, Span { from, to, total, limit }: Span) -> Result<Rate> {
    let reach = |goal| reach(async || Ok(count()), goal, TICK);
    let began = reach(1).await?;
    let timed = async {
        let start = if began.1 >= from { began } else { reach(from).await? };
        let end = reach(to).await?;
        reach(total).await?;
        ensure!(start.1 < to, "the run was too short to time: raise its count");
        Ok(Rate::between(start, end))
    };
    let cut_short = |_| anyhow!(CutShort(Rate::between(began, (Instant::now(), count()))));
    tokio::time::timeout(limit.unwrap_or(Duration::MAX), timed).await.map_err(cut_short)?
}

/// Polls a count until it is `goal` or more, and returns when that was and what it was.
pub(crate) async fn reach(
    count: impl AsyncFn() -> Result<u64>,
    goal: u64,
    tick: Duration,
) -> Result<(Instant, u64)> {
    let (mut moved, mut seen) = (Instant::now(), 0);
    while seen < goal {
        ensure!(moved.elapsed() < STALL, "no progress for {STALL:?}, at {seen} of {goal}");
        tokio::time::sleep(tick).await;
        let now = count().await?;
        if now > seen {
            (moved, seen) = (Instant::now(), now);
        }
    }
    Ok((moved, seen))
}
