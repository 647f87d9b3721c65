//! The command line.

use clap::{Parser, ValueEnum, value_parser};

use crate::workload::Workload;

/// Measures omnibox beside its baselines, and fails if an event is lost or repeated.
#[derive(Parser)]
#[command(bin_name = "bench/run")]
pub(crate) struct Options {
    /// What to measure.
    #[arg(default_values = ["relay", "inbox", "publish", "latency", "idle", "memory"])]
    pub scenarios: Vec<Scenario>,
    /// Runs only the contender of this name, or else those whose names contain it. May be repeated.
    #[arg(long, value_name = "NAME")]
    pub only: Vec<String>,
    /// Runs of each contender of `relay`, `inbox`, `publish` and `latency`.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub repeats: u32,
    /// Events in a relay's backlog.
    #[arg(long, default_value_t = 500_000, value_parser = count())]
    pub events: u64,
    /// Rows that the relay has passed already, in the log that retains them.
    #[arg(long, default_value_t = 10_000_000, value_parser = count())]
    pub retained: u64,
    /// Messages that an inbox handles.
    #[arg(long, default_value_t = 20_000, value_parser = count())]
    pub messages: u64,
    /// Business transactions in a run of `publish`.
    #[arg(long, default_value_t = 24_000, value_parser = count())]
    pub transactions: u64,
    /// Events that a run of `latency` times, at 500 a second.
    #[arg(long, default_value_t = 2_000, value_parser = count())]
    pub samples: u64,
    /// Seconds for which `idle` watches.
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..))]
    pub idle_seconds: u64,
    /// Messages behind the one dead key of `load`.
    #[arg(long, default_value_t = 1_000_000, value_parser = count())]
    pub behind: u64,
    /// Keys that `load` holds, and messages that meet its outage.
    #[arg(long, default_value_t = 100_000, value_parser = count())]
    pub held: u64,
    /// Keys that `trouble` holds, and events that it replays.
    #[arg(long, default_value_t = 3_000_000, value_parser = count())]
    pub troubled: u64,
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
    /// From a commit to its handler, at 500 events a second.
    Latency,
    /// The CPU time and the statements of a service with nothing to do. It runs once.
    Idle,
    /// The relay's peak memory. It runs once.
    Memory,
    /// Other payloads, keys, formats, handlers, distances and stores. It runs once, and only if named.
    Wide,
    /// Healthy keys beside a dead key, many held keys and an outage. It runs once, and only if named.
    Load,
    /// A relay's healthy topic beside leaderless partitions, many held keys and a replay. It runs once, and only if named.
    Trouble,
}

/// Leaves every client some work.
fn count() -> clap::builder::RangedU64ValueParser {
    value_parser!(u64).range(16..)
}
