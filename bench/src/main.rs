//! Measures omnibox beside its baselines. `bench/run` starts it, and `docs/performance.md` gives the method.

mod effects;
mod harness;
mod inbox;
mod load;
mod options;
mod producer;
mod publish;
mod relay;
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
    let url = std::env::var("OMNIBOX_TEST_DATABASE_URL").context("start the benchmark with `bench/run`")?;
    let server = Server::connect(&url).await?;

    let cores = std::thread::available_parallelism()?;
    println!("{cores} cores; PostgreSQL {}; {}.", server.version().await?, options.workload);
    println!("Medians of {} alternating repeats, with the lowest and the highest.", options.repeats);
    for scenario in &options.scenarios {
        let report = match scenario {
            Scenario::Relay => relay::measure(&server, &options).await?.to_string(),
            Scenario::Inbox => inbox::measure(&server, &options).await?.to_string(),
            Scenario::Publish => publish::measure(&server, &options).await?.to_string(),
            Scenario::Load => load::measure(&server, &options).await?,
        };
        println!("\n{report}");
    }
    Ok(())
}
