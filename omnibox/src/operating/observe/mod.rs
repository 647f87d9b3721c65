//! What a running service tells of itself: counts, metrics, spans and health.

mod health;
mod metrics;
pub(crate) mod spans;
mod stats;
mod trace_context;

pub(crate) use health::{Duty, Phase};
pub use health::{Health, Unhealthy};
pub use metrics::HISTOGRAM_BUCKETS;
pub(crate) use metrics::{Labels, Metric};
pub use stats::Stats;
