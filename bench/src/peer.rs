//! obix, the fastest peer, as its published crate. It has an older sqlx, and so pools of its own.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use job::{JobSvcConfig, JobType, Jobs};
use obix::{MailboxConfig, OutboxEventJobConfig, SingletonSubscriber, prelude::sqlx::PgPool};

use crate::{case::Case, harness::Database, workload::Order};

pub(crate) type Outbox = obix::Outbox<Order>;
pub(crate) type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const BATCH: usize = 1_000;

/// Creates obix's tables, from the migrations in its crate.
pub(crate) async fn migrate(database: &Database) -> Result<()> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--locked"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()?;
    ensure!(output.status.success(), "cargo metadata failed: {}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let package = metadata["packages"].as_array().into_iter().flatten().find(|one| one["name"] == "obix");
    let manifest =
        package.and_then(|one| one["manifest_path"].as_str()).context("cargo does not know obix")?;

    let folder = fs::read_dir(Path::new(manifest).with_file_name("migrations"))?;
    let mut files = folder.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.sort();
    for file in files {
        database.execute(&fs::read_to_string(file)?).await?;
    }
    Ok(())
}

/// Creates its tables, and publishes the events.
pub(crate) async fn fill(database: &Database, case: &Case) -> Result<()> {
    migrate(database).await?;
    let (pool, outbox) = open(database).await?;
    for batch in case.orders().chunks(case.per_statement()) {
        let mut op = outbox.begin_op().await?;
        outbox.publish_all_persisted(&mut op, batch.iter().cloned()).await?;
        op.commit().await?;
    }
    drop(outbox);
    pool.close().await;
    Ok(())
}

/// For a subscriber that collects. obix ends a batch when its stream is not ready, which is also so after 128 events,
/// when the task has spent tokio's budget. A yield renews that, and the batches fill.
pub(crate) async fn keep_batch_open() {
    tokio::task::coop::consume_budget().await;
}

/// Runs a subscriber, from the start of the log, until `wait` ends.
pub(crate) async fn run_during<T>(
    database: &Database,
    subscriber: impl SingletonSubscriber<Order>,
    wait: impl AsyncFnOnce(&Outbox) -> Result<T>,
) -> Result<T> {
    let (pool, outbox) = open(database).await?;
    let mut jobs = Jobs::init(JobSvcConfig::builder().pool(pool.clone()).build()?).await?;
    let config = OutboxEventJobConfig::new(JobType::new("bench")).with_max_batch_size(BATCH);
    outbox.register_singleton_subscriber(&mut jobs, config, subscriber).await?;
    jobs.start_poll().await?;
    let result = wait(&outbox).await;
    jobs.shutdown().await?;
    drop((jobs, outbox));
    pool.close().await;
    result
}

async fn open(database: &Database) -> Result<(PgPool, Outbox)> {
    let pool = PgPool::connect(database.url.as_str()).await?;
    // A batch also ends when the buffer runs dry. Larger buffers, pages and caches measured no better.
    let config = MailboxConfig::builder().event_buffer_size(BATCH).build();
    let outbox = Outbox::init(&pool, config).await?;
    Ok((pool, outbox))
}
