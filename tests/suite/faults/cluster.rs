//! A PostgreSQL server of a test's own, to stop, crash and replace.

use std::{
    ffi::OsStr,
    fs,
    io::{BufRead as _, BufReader},
    os::unix::{fs::MetadataExt as _, process::CommandExt as _},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use sqlx::{ConnectOptions as _, postgres::PgConnectOptions};

use crate::{
    programs::process::Process,
    support::{Proxy, eventually, spawn},
};

pub(super) struct Cluster {
    pub url: String,
    data: PathBuf,
    path: String,
    /// Removes the server once its input is closed, however this process ends.
    script: Child,
}

impl Cluster {
    pub(super) async fn start() -> Self {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/with-postgres"));
        script.args(["sh", "-c", r#"echo "$DATABASE_URL"; echo "$PATH"; exec cat"#]);
        script.env_remove("OMNIBOX_TEST_DATABASE_URL").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = spawn(&mut script);
        let mut lines = BufReader::new(script.stdout.take().unwrap()).lines();
        let [url, path] = tokio::task::block_in_place(|| [(); 2].map(|()| lines.next().unwrap().unwrap()));
        let mut cluster = Self { url, data: PathBuf::new(), path, script };
        cluster.data = cluster.ask("current_setting('data_directory')").await.into();
        cluster
    }

    pub(super) async fn ask(&self, expression: &str) -> String {
        let mut connection = self.options().connect().await.unwrap();
        let query = sqlx::query_scalar(sqlx::AssertSqlSafe(format!("SELECT ({expression})::text")));
        query.fetch_one(&mut connection).await.unwrap()
    }

    /// A command that runs as the server's user, and finds the server's programs.
    pub(super) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let (mut command, folder) = (Command::new(program), self.folder());
        let owner = fs::metadata(&folder).unwrap();
        if rustix::process::geteuid().is_root() {
            command.uid(owner.uid()).gid(owner.gid());
        }
        command.env("PATH", &self.path).env("LC_ALL", "C").env("PGDATA", &self.data).current_dir(folder);
        command
    }

    /// It goes when the server does.
    pub(super) fn folder(&self) -> PathBuf {
        self.data.parent().unwrap().into()
    }

    pub(super) async fn run(&self, program: &str, arguments: &[&str]) {
        Process::run(self.command(program).args(arguments)).await.success();
    }

    pub(super) async fn stop(&self) {
        self.run("pg_ctl", &["stop", "--mode=fast"]).await;
    }

    /// Without a checkpoint, so that the next start is a recovery.
    pub(super) async fn crash(&self) {
        self.run("pg_ctl", &["stop", "--mode=immediate"]).await;
    }

    /// With the options that it last had.
    pub(super) async fn start_again(&self) {
        self.run("pg_ctl", &["restart", "--log=log"]).await;
    }

    /// A streaming replica, and the link to it.
    pub(super) async fn replica(&self) -> (Self, Proxy) {
        let (mut replica, link) = (Self::start().await, Proxy::to(&self.url).await);
        replica.crash().await;
        let (options, kept) = (replica.data.join("postmaster.opts"), replica.folder().join("options"));
        fs::rename(&options, &kept).unwrap();
        fs::remove_dir_all(&replica.data).unwrap();
        // libpq does not know all that sqlx adds to a URL.
        let (primary, data) = (link.url.split('?').next().unwrap(), replica.data.to_str().unwrap());
        let arguments =
            ["-d", primary, "-D", data, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"];
        replica.run("pg_basebackup", &arguments).await;
        fs::rename(kept, options).unwrap();
        replica.url = self.options().port(replica.options().get_port()).to_url_lossy().into();
        replica.start_again().await;
        (replica, link)
    }

    pub(super) async fn catch_up_with(&self, primary: &Self) {
        let written = primary.ask("pg_current_wal_flush_lsn()").await;
        eventually!(self.ask(&format!("pg_last_wal_replay_lsn() >= '{written}'")).await == "true");
    }

    pub(super) async fn promote(&self) {
        self.run("pg_ctl", &["promote"]).await;
    }

    pub(super) fn options(&self) -> PgConnectOptions {
        self.url.parse().unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.script.wait();
    }
}
