//! Sends a relay's stored events, as its dispatcher's target.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Mutex;
use tracing::Instrument as _;

use super::{filter::Filter, strays::Doubts, window::SHORTEST_KEY_BATCH};
use crate::{
    HandlerError, HandlerResult, Transport,
    dispatch::{Context, Downstream, FRESH, Failure, Invocation, Plan, Policy, Rules, Target},
    message::Message,
    observe::spans,
    store::Slowdown,
    transport::{KeyBatch, Nature, Reports, Sink},
};

type OpenSink = (Box<dyn Sink>, Arc<Reports>);

/// The transport has its own deadline, and knows that a timeout is no fault of the record.
const TIMEOUT: Duration = Duration::from_hours(48);
const MOST_TOGETHER: usize = 1000;
/// The key before it may be of a topic that takes nothing.
const TURN_DEADLINE: Duration = Duration::from_millis(100);
/// How many are sent one by one in a call, so that a claim ends on time and a failure repeats few.
const MOST_SINGLY: usize = 16;

pub(super) struct Resend {
    context: Arc<Context>,
    name: Arc<str>,
    rules: [Rules; 1],
    transport: Transport,
    filter: Filter,
    doubts: Arc<Doubts>,
    /// For a busy key's events, one key at a time. It is opened when it is first needed.
    sink: Mutex<Option<OpenSink>>,
}

impl Resend {
    pub(super) fn new(
        context: Arc<Context>,
        policy: &Policy,
        transport: Transport,
        filter: Filter,
        doubts: Arc<Doubts>,
    ) -> Self {
        let takes_batches = matches!(transport.0.nature(), Nature::Broker) && !filter.splits_keys();
        let rules = [Rules {
            title: format!("a send of relay {:?}", policy.name).into(),
            transaction: false,
            timeout: TIMEOUT,
            retry: policy.retry,
            release_key: false,
            at_most_once: false,
            stores_first: false,
            batch_size: if takes_batches { MOST_TOGETHER } else { 1 },
        }];
        Self { context, name: policy.name.clone(), rules, transport, filter, doubts, sink: Mutex::default() }
    }

    /// Sends the first of a key's events, and returns how many.
    async fn send(&self, messages: &[Arc<Message>], began: Instant) -> HandlerResult<usize> {
        let mut sent = self.send_together(messages).await;
        if sent > 0 {
            return Ok(sent);
        }
        for Message { record, .. } in messages.iter().take(MOST_SINGLY).map(Arc::as_ref) {
            let span = spans::send(self.context.system, &self.name, record);
            let send = async {
                if self.filter.wants(record)? { self.transport.0.send_alone(record).await } else { Ok(()) }
            };
            let result = send.instrument(span.clone()).await;
            spans::end(&span, &result);
            match result {
                // The claim must be looked at again.
                Ok(()) if began.elapsed() > FRESH => return Ok(sent + 1),
                Ok(()) => sent += 1,
                // It fails again as the first of a call.
                Err(_) if sent > 0 => break,
                Err(error) => return Err(error),
            }
        }
        Ok(sent)
    }

    /// As one record batch. A failure is no verdict on any of them.
    async fn send_together(&self, messages: &[Arc<Message>]) -> usize {
        if messages.len() < SHORTEST_KEY_BATCH || self.filter.wants(&messages[0].record).ok() != Some(true) {
            return 0;
        }
        let Ok(mut sink) = tokio::time::timeout(TURN_DEADLINE, self.sink.lock()).await else { return 0 };
        if sink.is_none() {
            let reports = Arc::<Reports>::default();
            *sink = self.transport.0.sink(reports.clone()).ok().zip(Some(reports));
        }
        let Some((sink, reports)) = &*sink else { return 0 };
        let records = messages.iter().map(|message| &message.record).enumerate().collect();
        let taken = match sink.room_for_key_batches(&messages[0].record.topic).records {
            0 => 0,
            _ => sink.send_key_batches(&[KeyBatch { lane: messages[0].lane, records }])[0],
        };
        let mut reported = 0;
        while reported < taken {
            for report in reports.take().await {
                if report.result.is_err() {
                    self.doubts.add([], report.doubtful.then_some(messages[0].lane));
                    return 0;
                }
                reported += 1;
            }
        }
        taken
    }
}

#[async_trait::async_trait]
impl Target for Resend {
    fn routes(&self) -> &[Rules] {
        &self.rules
    }

    fn plan(&self, _: &Message) -> Plan {
        Plan::Call(0)
    }

    async fn call(&self, Invocation { messages, .. }: Invocation<'_, '_>) -> Result<usize, Failure> {
        let (began, first) = (Instant::now(), &messages[0]);
        let sent = self.context.stop.run_until_cancelled(self.send(messages, began)).await;
        // Another replica may have claimed the key meanwhile, and sent its later events.
        let is_doubtful = began.elapsed() > self.context.process.lease * 2 / 3 && first.record.key.is_some();
        self.doubts.add([], is_doubtful.then_some(first.lane));
        Ok(sent.unwrap_or_else(|| {
            Err(HandlerError::transient("the relay stopped before the broker answered"))
        })?)
    }

    fn is_idempotent(&self) -> bool {
        true
    }

    fn part(&self, message: &Message) -> Option<Arc<str>> {
        Some(message.record.topic.clone())
    }

    fn describe(&self, downstream: &Downstream) -> Slowdown {
        Slowdown::Retries { topic: downstream.part.as_deref().map(Into::into) }
    }

    fn label(&self, downstream: &Downstream) -> String {
        downstream.part.as_deref().unwrap_or_default().into()
    }

    /// Events wait by topic, so that slow sends to a sick one cannot take every worker.
    fn needs(&self, message: &Message, _: Option<&Downstream>) -> String {
        message.record.topic.to_string()
    }
}
