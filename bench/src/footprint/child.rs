//! Both ends of a service in a child process. It answers each line of its input with a reading, until the input ends.

use std::{env, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use omnibox::{Kafka, Omnibox};
use sqlx::PgPool;
use tokio::{
    io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{self, ChildStdin, ChildStdout, Command},
    sync::Mutex,
};

use crate::{
    harness::{Database, reach, run_during},
    inbox::{handlers::InTransaction, ours::GROUP},
    usage,
};

/// Set in the child alone, to [`Parts`], a database and a broker. Arguments would show the password to every user.
const VARIABLE: &str = "BENCH_CHILD";

#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) enum Parts {
    Relay,
    RelayAndGroup,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Reading {
    pub relayed: u64,
    pub handled: u64,
    pub cpu_seconds: f64,
    /// JSON has no NaN.
    pub peak_megabytes: Option<f64>,
}

/// Runs the service, if this process is a child.
pub(crate) async fn serve_if_child() -> Option<Result<()>> {
    Some(serve(&env::var(VARIABLE).ok()?).await)
}

async fn serve(setting: &str) -> Result<()> {
    let (parts, url, brokers): (Parts, String, String) = serde_json::from_str(setting)?;
    let pool = PgPool::connect(&url).await?;
    let mut builder = Omnibox::builder(pool.clone(), Kafka::new(brokers)).relay();
    if parts == Parts::RelayAndGroup {
        builder = builder.consume(GROUP, InTransaction::handlers(), pool);
    }
    let service = builder.build().await?;
    let (stats, mut questions) = (service.stats(), BufReader::new(io::stdin()).lines());
    run_during(service, async {
        while questions.next_line().await?.is_some() {
            let reading = Reading {
                relayed: stats.relayed(),
                handled: stats.handled(),
                cpu_seconds: usage::cpu_seconds(),
                peak_megabytes: Some(usage::peak_megabytes()),
            };
            println!("{}", serde_json::to_string(&reading)?);
        }
        Ok(())
    })
    .await
}

pub(super) struct Child {
    process: process::Child,
    pipes: Mutex<(ChildStdin, Lines<BufReader<ChildStdout>>)>,
}

impl Child {
    pub(super) fn start(parts: Parts, database: &Database, brokers: String) -> Result<Self> {
        let mut process = Command::new(env::current_exe()?)
            .env(VARIABLE, serde_json::to_string(&(parts, database.url.as_str(), brokers))?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (input, output) =
            process.stdin.take().zip(process.stdout.take()).context("the child has no pipes")?;
        Ok(Self { process, pipes: Mutex::new((input, BufReader::new(output).lines())) })
    }

    pub(super) async fn read(&self) -> Result<Reading> {
        let (questions, answers) = &mut *self.pipes.lock().await;
        questions.write_all(b"\n").await?;
        Ok(serde_json::from_str(&answers.next_line().await?.context("the child ended early")?)?)
    }

    pub(super) async fn reach(&self, count: fn(Reading) -> u64, goal: u64) -> Result<()> {
        reach(async || self.read().await.map(count), goal, Duration::from_millis(50)).await.map(drop)
    }

    pub(super) async fn stop(mut self) -> Result<()> {
        drop(self.pipes);
        let status = self.process.wait().await?;
        ensure!(status.success(), "the child ended with {status}");
        Ok(())
    }
}
