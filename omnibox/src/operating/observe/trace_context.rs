//! Between a span and the W3C headers that carry its context. Without the `opentelemetry` feature a span has none.

#[cfg(not(feature = "opentelemetry"))]
pub(super) use plain::*;
#[cfg(feature = "opentelemetry")]
pub(super) use traced::*;

/// The values of `traceparent` and `tracestate`.
pub(super) type Carried<T> = (T, Option<T>);

#[cfg(feature = "opentelemetry")]
mod traced {
    use std::collections::HashMap;

    use opentelemetry::{Context, propagation::TextMapPropagator as _, trace::TraceContextExt as _};
    use opentelemetry_sdk::propagation::TraceContextPropagator;
    use tracing::Span;
    use tracing_opentelemetry::OpenTelemetrySpanExt as _;

    use super::Carried;
    use crate::schema::header::{TRACEPARENT, TRACESTATE};

    pub(in crate::operating::observe) fn of(span: &Span) -> Option<Carried<String>> {
        let mut headers = HashMap::new();
        TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
        Some((headers.remove(TRACEPARENT)?, headers.remove(TRACESTATE).filter(|state| !state.is_empty())))
    }

    pub(in crate::operating::observe) fn set_parent(span: &Span, carried: Carried<&str>) {
        // It fails only where no layer would export the span.
        let _ = span.set_parent(read(carried));
    }

    pub(in crate::operating::observe) fn link(span: &Span, carried: Carried<&str>) {
        span.add_link(read(carried).span().span_context().clone());
    }

    fn read((parent, state): Carried<&str>) -> Context {
        let headers = [(TRACEPARENT, parent), (TRACESTATE, state.unwrap_or_default())];
        let headers = HashMap::from(headers.map(|(name, value)| (name.to_owned(), value.to_owned())));
        TraceContextPropagator::new().extract_with_context(&Context::new(), &headers)
    }
}

#[cfg(not(feature = "opentelemetry"))]
mod plain {
    use tracing::Span;

    use super::Carried;

    pub(in crate::operating::observe) fn of(_: &Span) -> Option<Carried<String>> {
        None
    }

    pub(in crate::operating::observe) fn set_parent(_: &Span, _: Carried<&str>) {}

    pub(in crate::operating::observe) fn link(_: &Span, _: Carried<&str>) {}
}
