//! The ceiling for a transaction per message: pgbench, making only a mark and the handler's INSERT.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{
    case::Case,
    effects,
    harness::{Database, Rate},
};

pub(super) const CLIENTS: u64 = 8;
pub(super) const TABLE: &str =
    "CREATE TABLE marks (sent_at bigint NOT NULL, stream integer, id uuid, PRIMARY KEY (stream, id))";

/// Takes a multiple of [`CLIENTS`] messages, since each client runs as many transactions.
pub(super) async fn run(database: &Database, case: &Case) -> Result<Rate> {
    let keys = case.workload.keys;
    let insert = effects::INSERT.replace("$1", ":number").replace("$2", ":key");
    let script = format!(
        r"\set turn :turn + 1
          \set number :turn * {CLIENTS} + :client_id
          \set key random(1, {keys})
          BEGIN;
          INSERT INTO marks VALUES (0, 1, lpad(to_hex(:number::bigint), 32, '0')::uuid) ON CONFLICT DO NOTHING;
          {insert};
          COMMIT;"
    );
    let mut pgbench = Command::new("pgbench")
        .args(["--no-vacuum", "--protocol=prepared", "--define=turn=0", "--file=-"])
        .arg(format!("--client={CLIENTS}"))
        .arg(format!("--jobs={}", std::thread::available_parallelism()?))
        .arg(format!("--transactions={}", case.count / CLIENTS))
        .arg(database.url.as_str())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("could not start pgbench")?;
    pgbench.stdin.take().context("pgbench has no input")?.write_all(script.as_bytes()).await?;
    let output = pgbench.wait_with_output().await?;
    ensure!(output.status.success(), "pgbench ended with {}", output.status);

    // This figure leaves out connecting, as ours does.
    let text = String::from_utf8(output.stdout)?;
    let tps = text.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok());
    let per_second = tps.with_context(|| format!("pgbench printed no rate: {text}"))?;
    Ok(Rate { per_second, seconds: case.count as f64 / per_second })
}
