//! A search for cliffs: one short run on each input that nothing was tuned to, beside the default case.

mod chain;
mod inbox;
mod relay;
mod sqlite;

use std::time::Duration;

use anyhow::Result;
use omnibox::transport::kafka::Format;

use crate::{case::Case, harness::Server, options::Options};

/// So that a cliff costs seconds, not minutes.
const LIMIT: Duration = Duration::from_secs(4);

pub(crate) async fn measure(server: &Server, options: &Options) -> Result<()> {
    let halved = |count| Case::new(options.workload, count / 2).but(|case| case.limit = Some(LIMIT));
    relay::measure(server, &halved(options.events), &options.only).await?;
    inbox::measure(server, &halved(options.messages / 2), &options.only).await?;
    sqlite::measure_publish(&halved(options.transactions), &options.only).await
}

/// What both the relay and the inbox meet.
fn variations(usual: &Case) -> Vec<(&'static str, Case)> {
    let partitions = |count| usual.but(|case| case.workload.partitions = count);
    let format = |format| usual.but(|case| case.format = format);
    let source = || "/bench".into();
    vec![
        ("50 B", usual.with_payload(50)),
        ("4 kB", usual.with_payload(4_000)),
        ("one key", usual.with_keys(1)),
        ("100 keys", usual.with_keys(100)),
        ("keys from a million", usual.with_keys(1_000_000)),
        ("one partition", partitions(1)),
        ("64 partitions", partitions(64)),
        ("1 ms to the database", usual.but(|case| case.to_database = Duration::from_millis(1))),
        ("omni-box versioned", format(Format::OmniBoxVersioned)),
        ("omni-box envelope", format(Format::OmniBoxEnvelope)),
        ("CloudEvents binary", format(Format::CloudEventsBinary { source: source() })),
        ("CloudEvents structured", format(Format::CloudEventsStructured { source: source() })),
    ]
}
