//! Spans under OpenTelemetry's messaging conventions. None holds a key or a payload.

use std::{collections::HashMap, sync::Arc};

use tracing::{Span, field::Empty};

use super::trace_context::{self, Carried};
use crate::{
    Draft, HandlerResult, Outcome, Record,
    message::Message,
    outcome::storable,
    schema::header::{TRACEPARENT, TRACESTATE},
};

/// The conventions' name for what is not Kafka.
pub(crate) const OWN_SYSTEM: &str = "omnibox";
/// The longest `tracestate` that its standard has a receiver pass on.
const MAX_TRACE_STATE: usize = 512;

macro_rules! messaging_span {
    ($(parent: $parent:expr,)? $operation:literal, $kind:literal, $system:expr, $topic:expr, $($fields:tt)*) => {
        tracing::info_span!(
            $(parent: $parent,)?
            $operation,
            otel.name = format!(concat!($operation, " {}"), $topic),
            otel.kind = $kind,
            messaging.system = $system,
            messaging.operation.name = $operation,
            "messaging.operation.type" = $operation,
            messaging.destination.name = $topic,
            otel.status_code = Empty,
            "error.type" = Empty,
            $($fields)*
        )
    };
}

/// The span of an event's publishing. The event carries its context, unless it names a trace itself.
pub(crate) fn create(draft: &mut Draft) -> Span {
    let span =
        messaging_span!("create", "producer", OWN_SYSTEM, &*draft.topic, messaging.message.id = %draft.id);
    if !span.is_disabled()
        && !draft.metadata.contains_key(TRACEPARENT)
        && let Some((parent, state)) = trace_context::of(&span)
    {
        draft.metadata.insert(TRACEPARENT, parent);
        draft.trace_state = state.filter(|state| state.len() <= MAX_TRACE_STATE);
    }
    span
}

/// One send of a record.
pub(crate) fn send(system: &str, relay: &str, record: &Record) -> Span {
    let span = messaging_span!(
        parent: None, "send", "client", system, record.topic(),
        messaging.message.id = record.id(),
        omnibox.relay = relay,
    );
    if let Some(carried) = carried(|name| record.headers.get(name)).filter(|_| !span.is_disabled()) {
        trace_context::set_parent(&span, carried);
    }
    span
}

/// One call of a handler. That of a batch is linked to each of its events.
pub(crate) fn process(
    system: &str,
    group: &str,
    handler: &str,
    attempt: u32,
    (first, others): (&Message, &[Arc<Message>]),
) -> Span {
    let (alone, origin) = (others.is_empty(), first.origin);
    let from_kafka = alone && system != OWN_SYSTEM;
    let span = messaging_span!(
        parent: None, "process", "consumer", system, first.record.topic(),
        messaging.consumer.group.name = group,
        messaging.message.id = alone.then(|| storable(&first.id)),
        messaging.destination.partition.id = from_kafka.then(|| origin.partition.to_string()),
        messaging.kafka.offset = from_kafka.then_some(origin.offset),
        messaging.batch.message_count = (!alone).then_some(1 + others.len() as i64),
        omnibox.handler = handler,
        omnibox.attempt = i64::from(attempt),
    );
    if !span.is_disabled() {
        let join = if alone { trace_context::set_parent } else { trace_context::link };
        let messages = std::iter::once(first).chain(others.iter().map(Arc::as_ref));
        messages
            .filter_map(|message| carried(|name| message.header(name)))
            .for_each(|carried| join(&span, carried));
    }
    span
}

/// Marks a span as failed, if that is what its result means.
pub(crate) fn end(span: &Span, result: &HandlerResult) {
    let kind = match Outcome::of(result) {
        Outcome::Transient => "transient",
        Outcome::Failed => "failed",
        Outcome::Permanent => "permanent",
        _ => return,
    };
    span.record("error.type", kind).record("otel.status_code", "error");
}

fn carried<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Option<Carried<&'a str>> {
    Some((header(TRACEPARENT)?, header(TRACESTATE)))
}

/// The spans of the records that a relay has in flight, by ticket. Only a sampled trace gets one, since a
/// span costs as much as a send.
#[derive(Default)]
pub(crate) struct Sends(HashMap<usize, Span>);

impl Sends {
    pub(crate) fn begin(&mut self, system: &str, relay: &str, (ticket, record): (usize, &Record)) {
        let flags = || u8::from_str_radix(record.headers.get(TRACEPARENT)?.split('-').nth(3)?, 16).ok();
        if cfg!(feature = "opentelemetry") && flags().is_some_and(|flags| flags & 1 == 1) {
            self.0.insert(ticket, send(system, relay, record));
        }
    }

    pub(crate) fn end(&mut self, ticket: usize, result: &HandlerResult) {
        if !self.0.is_empty()
            && let Some(span) = self.0.remove(&ticket)
        {
            end(&span, result);
        }
    }
}
