//! Every metric's name and meaning. Labels are names that the code gives, never anything from a record.

use metrics::{Counter, Gauge, Histogram, Label};

use crate::store::Schema;

/// Bounds in seconds that suit omnibox's histograms, for an exporter that asks for them.
pub const HISTOGRAM_BUCKETS: &[f64] = &[
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0,
];

/// A name, and what it measures.
#[derive(Clone, Copy)]
pub(crate) struct Metric(&'static str, &'static str);

impl Metric {
    pub(crate) const RELAYED: Self =
        Self("omnibox_relayed_total", "Events that a transport has acknowledged");
    pub(crate) const MESSAGES: Self = Self("omnibox_messages_total", "Messages and attempts, by outcome");
    pub(crate) const PRUNED: Self =
        Self("omnibox_pruned_total", "Rows that retention has deleted one by one");
    pub(crate) const LATENCY: Self =
        Self("omnibox_latency_seconds", "From an event's publishing until its handler has committed");
    pub(crate) const DURATION: Self = Self("omnibox_handler_duration_seconds", "One call of a handler");
    pub(crate) const BACKLOG: Self = Self("omnibox_backlog_events", "Events that a relay has not passed");
    pub(crate) const BACKLOG_AGE: Self =
        Self("omnibox_backlog_age_seconds", "Age of the first event that a relay has not passed");
    pub(crate) const STORED: Self = Self("omnibox_stored_messages", "Stored messages, by state");
    pub(crate) const WAITING_AGE: Self =
        Self("omnibox_waiting_age_seconds", "Age of the oldest waiting message");
    pub(crate) const HELD_KEYS: Self = Self("omnibox_held_keys", "Keys that have a waiting or dead message");
    pub(crate) const PAUSED: Self = Self("omnibox_paused", "Whether an operator has paused it");
    pub(crate) const REPLICAS: Self = Self("omnibox_replicas", "Processes that run it");
    pub(crate) const LAG: Self =
        Self("omnibox_lag_records", "Records on the broker that a group has not finished");
    pub(crate) const LOST: Self =
        Self("omnibox_lost_records", "Offsets found in the last day to have expired unread");
    pub(crate) const DELAYED: Self = Self("omnibox_delayed_events", "Events that are not due yet");
    pub(crate) const PRUNING_OVERDUE: Self =
        Self("omnibox_pruning_overdue_seconds", "How long a chore of retention has been due");
    pub(crate) const LIVE: Self = Self("omnibox_live", "Whether every background task makes progress");
    pub(crate) const READY: Self = Self("omnibox_ready", "Whether the service runs and its database answers");

    pub(crate) fn counter(self, labels: &Labels) -> Counter {
        metrics::describe_counter!(self.0, self.1);
        metrics::counter!(self.0, labels.0.clone())
    }

    pub(crate) fn gauge(self, labels: &Labels) -> Gauge {
        metrics::describe_gauge!(self.0, self.1);
        metrics::gauge!(self.0, labels.0.clone())
    }

    pub(crate) fn histogram(self, labels: &Labels) -> Histogram {
        metrics::describe_histogram!(self.0, self.1);
        metrics::histogram!(self.0, labels.0.clone())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Labels(Vec<Label>);

impl Labels {
    pub(crate) fn of(schema: &Schema) -> Self {
        Self::default().and("schema", schema.name())
    }

    pub(crate) fn of_queue(schema: &Schema, role: &str, name: &str) -> Self {
        Self::of(schema).and("role", role).and("name", name)
    }

    pub(crate) fn and(&self, key: &'static str, value: &str) -> Self {
        Self(self.0.iter().cloned().chain([Label::new(key, value.to_owned())]).collect())
    }
}
