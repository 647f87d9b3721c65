//! The names of the headers that omnibox writes. The SQL function states the same.

pub(crate) const MESSAGE_ID: &str = "message_id";
pub(crate) const EVENT_ID: &str = "event_id";
pub(crate) const EVENT_TYPE: &str = "event_type";
pub(crate) const SCHEMA_VERSION: &str = "schema_version";
pub(crate) const OCCURRED_AT: &str = "occurred_at";

pub(crate) const SOURCE: &str = "source";
pub(crate) const AGGREGATE_TYPE: &str = "aggregate_type";
pub(crate) const AGGREGATE_ID: &str = "aggregate_id";
pub(crate) const TENANT_ID: &str = "tenant_id";
pub(crate) const CORRELATION_ID: &str = "correlation_id";
pub(crate) const CAUSATION_ID: &str = "causation_id";
pub(crate) const TRACEPARENT: &str = "traceparent";
#[cfg(feature = "runtime")]
pub(crate) const TRACESTATE: &str = "tracestate";

/// Those that say what an event is. They come from the log's own columns.
pub(crate) const IDENTITY: [&str; 5] = [MESSAGE_ID, EVENT_ID, EVENT_TYPE, SCHEMA_VERSION, OCCURRED_AT];

/// Those that are written only when set. They are stored among the user's headers.
pub(crate) const METADATA: [&str; 7] =
    [SOURCE, AGGREGATE_TYPE, AGGREGATE_ID, TENANT_ID, CORRELATION_ID, CAUSATION_ID, TRACEPARENT];
