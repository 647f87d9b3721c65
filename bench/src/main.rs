//! Measures omnibox beside its baselines. `bench/run` starts it, and `docs/performance.md` gives the method.

mod case;
mod effects;
mod footprint;
mod harness;
mod inbox;
mod latency;
mod load;
mod options;
mod peer;
mod producer;
mod publish;
mod relay;
mod trouble;
mod usage;
mod wide;
mod workload;

use anyhow::{Context, Result};
use clap::Parser;

use crate::{
    harness::Server,
    options::{Options, Scenario},
};

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    // `RUST_LOG=omnibox=warn` tells why a run stalled.
    tracing_subscriber::fmt()
        .with_env_filter(std::env::var("RUST_LOG").unwrap_or("off".into()))
        .with_writer(std::io::stderr)
        .init();
    if let Some(outcome) = footprint::child::serve_if_child().await {
        return outcome;
    }
    let url = std::env::var("OMNIBOX_TEST_DATABASE_URL").context("start the benchmark with `bench/run`")?;
    let server = Server::connect(&url).await?;

    let cores = std::thread::available_parallelism()?;
    println!("{cores} cores; PostgreSQL {}; {}.", server.version().await?, options.workload);
    println!("Medians of {} alternating repeats, with the lowest and the highest.", options.repeats);
    for scenario in &options.scenarios {
        match scenario {
            Scenario::Relay => relay::measure(&server, &options).await?,
            Scenario::Inbox => inbox::measure(&server, &options).await?,
            Scenario::Publish => publish::measure(&server, &options).await?,
            Scenario::Latency => latency::measure(&server, &options).await?,
            Scenario::Idle => footprint::idle::measure(&server, &options).await?,
            Scenario::Memory => footprint::memory::measure(&server, &options).await?,
            Scenario::Wide => wide::measure(&server, &options).await?,
            Scenario::Trouble => trouble::measure(&server, &options).await?,
            Scenario::Load => load::measure(&server, &options).await?,
        }
    }
    Ok(())
}
