//! The command line.

use clap::{Parser, ValueEnum, value_parser};

use crate::workload::Workload;

/// Measures omnibox beside its baselines, and fails if an event is lost or repeated.
#[derive(Parser)]
#[command(bin_name = "bench/run")]
pub(crate) struct Options {
    /// What to measure.
    #[arg(default_values = ["relay", "inbox", "publish"])]
    pub scenarios: Vec<Scenario>,
    /// Runs of each contender.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub repeats: u32,
    /// Events in a relay's backlog.
    #[arg(long, default_value_t = 250_000, value_parser = count())]
    pub events: u64,
    /// Events in the backlog that has one key.
    #[arg(long, default_value_t = 12_000, value_parser = count())]
    pub hot_events: u64,
    /// Messages that an inbox handles.
    #[arg(long, default_value_t = 10_000, value_parser = count())]
    pub messages: u64,
    /// Business transactions in a run of `publish`.
    #[arg(long, default_value_t = 12_000, value_parser = count())]
    pub transactions: u64,
    /// Messages behind the one dead key of `load`.
    #[arg(long, default_value_t = 1_000_000, value_parser = count())]
    pub behind: u64,
    /// Keys that `load` holds, and messages that meet its outage.
    #[arg(long, default_value_t = 100_000, value_parser = count())]
    pub held: u64,
    #[command(flatten)]
    pub workload: Workload,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Scenario {
    /// Draining a backlog to Kafka.
    Relay,
    /// Handling messages, with one INSERT each.
    Inbox,
    /// A business transaction that publishes an event.
    Publish,
    /// Healthy keys beside a dead key, many held keys and an outage. It runs once, and only if named.
    Load,
}

/// Leaves every client some work.
fn count() -> clap::builder::RangedU64ValueParser {
    value_parser!(u64).range(16..)
}
