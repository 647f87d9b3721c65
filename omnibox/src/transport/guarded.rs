//! A [`Publisher`] as a broker: with a deadline, a concurrency limit, and probes in an outage.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt as _, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument as _;

use super::{Broker, Nature, Publisher, Reports, Sink};
use crate::{
    HandlerError, HandlerResult, Outcome, Record, Result, message::digest, outcome::guarded_send,
    retry::OUTAGE_KEYS,
};

pub(crate) const PUBLISH_TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const PUBLISH_CONCURRENCY: usize = 64;
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct Guarded {
    publisher: Arc<dyn Publisher>,
    timeout: Duration,
    concurrency: usize,
    /// Shared by new records and stored ones.
    calls: Arc<Semaphore>,
    /// Digests of the keys that have failed since the last success, up to an outage.
    failing: Arc<Mutex<HashSet<uuid::Uuid>>>,
}

impl Guarded {
    pub(crate) fn new(publisher: Arc<dyn Publisher>, timeout: Duration, concurrency: usize) -> Self {
        Self {
            publisher,
            timeout,
            concurrency,
            calls: Arc::new(Semaphore::new(concurrency)),
            failing: Arc::default(),
        }
    }

    async fn guard<T>(&self, call: impl Future<Output = HandlerResult<T>>) -> HandlerResult<T> {
        let _turn = self.calls.acquire().await;
        guarded_send(self.timeout, call).await
    }

    /// Returns whether it has failed on many keys and succeeded on none, which is an outage whether or not it says so.
    fn note(&self, record: &Record, result: &HandlerResult) -> bool {
        let mut failing = self.failing.lock();
        match Outcome::of(result) {
            Outcome::Done => failing.clear(),
            Outcome::Failed if failing.len() < OUTAGE_KEYS => {
                let key = record.key().or(record.id().map(str::as_bytes)).unwrap_or_default();
                failing.insert(digest(&[record.topic().as_bytes(), key]));
            }
            _ => {}
        }
        failing.len() == OUTAGE_KEYS
    }

    async fn publish(&self, record: &Record) -> HandlerResult {
        self.guard(async { self.publisher.publish(record).await }).await
    }

    /// One result for each record. Those that fail are stored even in an outage, so that they stop no others.
    async fn send_batch(&self, records: &[Record]) -> Vec<HandlerResult> {
        let results = match records {
            [record] => vec![self.publish(record).await],
            _ => self.publish_batch(records).await,
        };
        records.iter().zip(&results).for_each(|(record, result)| _ = self.note(record, result));
        results
    }

    async fn publish_batch(&self, records: &[Record]) -> Vec<HandlerResult> {
        let error = match self.guard(async { self.publisher.publish_batch(records).await }).await {
            Ok(results) if results.len() == records.len() => return results,
            Ok(results) => {
                format!("the publisher gave {} results for {} records", results.len(), records.len()).into()
            }
            Err(error) => error,
        };
        let (text, transient) = (error.to_string(), error.is_transient());
        let copy =
            |_| Err(if transient { HandlerError::transient(text.clone()) } else { text.clone().into() });
        records.iter().map(copy).collect()
    }

    /// A transient failure is reported, which has the record stored, only once another has got through since.
    /// Until then it may be an outage: the record stays in the log, and takes its turn as a probe.
    async fn pump(self, mut incoming: mpsc::UnboundedReceiver<Order>, size: usize, reports: Arc<Reports>) {
        let (mut ready, mut parked) = (Ready::default(), VecDeque::<(Pending, HandlerError)>::new());
        let (mut calls, mut proven, mut orders) = (FuturesUnordered::new(), None::<Instant>, Vec::new());
        let mut probes = tokio::time::interval(PROBE_INTERVAL);
        probes.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            for order in orders.drain(..) {
                match order {
                    Order::Send(pending) => ready.push(pending),
                    Order::ReportFailures(topic) => {
                        let (given_up, kept): (VecDeque<_>, _) =
                            parked.drain(..).partition(|((_, it), _)| it.topic == topic);
                        given_up
                            .into_iter()
                            .for_each(|((tried, _), error)| reports.push(tried.ticket, Err(error)));
                        parked = kept;
                    }
                }
            }
            while calls.len() < self.concurrency
                && let Some((tries, records)) = ready.take(size, self.concurrency)
            {
                let this = &self;
                calls.push(async move { (Instant::now(), this.send_batch(&records).await, tries, records) });
            }
            let (began, results, tries, records) = tokio::select! {
                1.. = incoming.recv_many(&mut orders, usize::MAX) => continue,
                _ = probes.tick(), if !parked.is_empty() && ready.is_empty() => {
                    parked.pop_front().into_iter().for_each(|(probe, _)| ready.push(probe));
                    continue;
                }
                Some(call) = calls.next() => call,
                else => return,
            };
            let any_sent = results.iter().any(Result::is_ok);
            ready.end_call(&records[0].topic, any_sent);
            for (result, (tried, record)) in results.into_iter().zip(tries.into_iter().zip(records)) {
                let own_fault = any_sent || tried.failed_at.is_some_and(|at| proven > Some(at));
                match result {
                    Err(error) if error.is_transient() && !own_fault => {
                        if parked.is_empty() {
                            let error = record.redact(&error.to_string());
                            tracing::warn!(error, "the publisher is out; events wait in the log");
                        }
                        parked
                            .push_back(((Tried { failed_at: Some(Instant::now()), ..tried }, record), error));
                    }
                    result => reports.push(tried.ticket, result),
                }
            }
            if any_sent {
                proven = proven.max(Some(began));
                let disproved = parked.partition_point(|((tried, _), _)| tried.failed_at < proven);
                parked.drain(..disproved).for_each(|(again, _)| ready.push(again));
            }
        }
    }
}

struct Tried {
    ticket: usize,
    failed_at: Option<Instant>,
}

type Pending = (Tried, Record);

enum Order {
    Send(Pending),
    ReportFailures(Arc<str>),
}

/// Records that wait for a call. Topics share the calls, so that one whose calls hang cannot take them all.
#[derive(Default)]
struct Ready(HashMap<Arc<str>, OfTopic>);

#[derive(Default)]
struct OfTopic {
    waiting: VecDeque<Pending>,
    calls: usize,
    has_failed: bool,
}

impl Ready {
    fn push(&mut self, pending: Pending) {
        self.0.entry(pending.1.topic.clone()).or_default().waiting.push_back(pending);
    }

    fn is_empty(&self) -> bool {
        self.0.values().all(|topic| topic.waiting.is_empty())
    }

    fn take(&mut self, size: usize, concurrency: usize) -> Option<(Vec<Tried>, Vec<Record>)> {
        let is_shared = self.0.len() > 1;
        let may_call = |topic: &&mut OfTopic| {
            let most = if topic.has_failed { concurrency.div_ceil(4) } else { concurrency - concurrency / 8 };
            !topic.waiting.is_empty() && (!is_shared || topic.calls < most)
        };
        let topic = self.0.values_mut().filter(may_call).min_by_key(|topic| topic.calls)?;
        topic.calls += 1;
        Some(topic.waiting.drain(..size.min(topic.waiting.len())).unzip())
    }

    fn end_call(&mut self, topic: &str, any_sent: bool) {
        if let Some(topic) = self.0.get_mut(topic) {
            (topic.calls, topic.has_failed) = (topic.calls - 1, !any_sent);
        }
    }
}

#[async_trait::async_trait]
impl Broker for Guarded {
    fn nature(&self) -> Nature {
        Nature::Publisher(self.publisher.clone())
    }

    fn sink(&self, reports: Arc<Reports>) -> Result<Box<dyn Sink>> {
        let (outgoing, incoming) = mpsc::unbounded_channel();
        let pump = self.clone().pump(incoming, self.publisher.batch_size().max(1), reports);
        Ok(Box::new(Pump { outgoing, _task: AbortOnDropHandle::new(tokio::spawn(pump.in_current_span())) }))
    }

    async fn send_alone(&self, record: &Record) -> HandlerResult {
        let result = self.publish(record).await;
        let is_out = self.note(record, &result) && Outcome::of(&result) == Outcome::Failed;
        if is_out { result.map_err(HandlerError::transient) } else { result }
    }
}

struct Pump {
    /// Bounded by the relay's window.
    outgoing: mpsc::UnboundedSender<Order>,
    _task: AbortOnDropHandle<()>,
}

impl Sink for Pump {
    fn send(&self, records: &mut dyn Iterator<Item = (usize, &Record)>) {
        for (ticket, record) in records {
            let _ = self.outgoing.send(Order::Send((Tried { ticket, failed_at: None }, record.clone())));
        }
    }

    fn report_failures(&self, topic: &Arc<str>) {
        let _ = self.outgoing.send(Order::ReportFailures(topic.clone()));
    }
}
