//! A PostgreSQL server of a test's own, to stop, crash and replace.

use std::{
    ffi::OsStr,
    fs,
    io::{self, BufRead as _, BufReader},
    os::unix::{fs::MetadataExt as _, process::CommandExt as _},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use sqlx::{
    ConnectOptions as _,
    postgres::{PgConnectOptions, PgSslMode},
};
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::unprepared;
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Restore {
    IntoNewDatabase,
    /// Likewise, by `psql`.
    AsScript,
    OverTheTables,
}

impl Restore {
    pub(super) const ALL: [Self; 3] = [Self::IntoNewDatabase, Self::AsScript, Self::OverTheTables];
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
        let url = self.options().port(replica.options().get_port()).to_url_lossy();
        replica.url = url.as_str().split('?').next().unwrap().into();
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

    /// A database that can be dropped, and its URL.
    pub(super) async fn create_database(&self) -> String {
        self.run("psql", &["--command", "CREATE DATABASE shop", &self.url]).await;
        self.database()
    }

    /// Without what sqlx adds to a URL, which libpq does not know.
    pub(super) fn database(&self) -> String {
        let url = self.options().database("shop").to_url_lossy();
        url.as_str().split('?').next().unwrap().into()
    }

    pub(super) async fn dump(&self) {
        self.run("pg_dump", &["--format=custom", "--compress=0", "--file=dump", &self.database()]).await;
    }

    /// Puts the dump in the database's place, whoever is using that.
    pub(super) async fn restore(&self, way: Restore) {
        let database = self.database();
        if way != Restore::OverTheTables {
            let commands =
                ["--command", "DROP DATABASE shop WITH (FORCE)", "--command", "CREATE DATABASE shop"];
            self.run("psql", &[&commands[..], &["--set=ON_ERROR_STOP=1", &self.url]].concat()).await;
        }
        match way {
            Restore::IntoNewDatabase => {
                self.run("pg_restore", &["--exit-on-error", "--dbname", &database, "dump"]).await
            }
            Restore::AsScript => {
                self.run("pg_restore", &["--file=dump.sql", "dump"]).await;
                self.run("psql", &["--set=ON_ERROR_STOP=1", "--file=dump.sql", &database]).await;
            }
            // It may lose a deadlock, and an operator would run it again.
            Restore::OverTheTables => eventually!({
                let arguments = ["--clean", "--if-exists", "--exit-on-error", "--dbname", &database, "dump"];
                Process::run(self.command("pg_restore").args(arguments)).await.code == Some(0)
            }),
        }
    }

    pub(super) fn options(&self) -> PgConnectOptions {
        self.url.parse().unwrap()
    }
}

/// Sends read-only transactions to a standby while it is told to, and all others to the primary.
pub(super) struct Balancer {
    pub url: String,
    splitting: Arc<AtomicBool>,
    _task: JoinSet<()>,
}

impl Balancer {
    pub(super) async fn between(primary: &Cluster, standby: &Cluster) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let options = primary.options().port(listener.local_addr().unwrap().port());
        // One server would not know a statement that was prepared on the other.
        let url = unprepared(options.ssl_mode(PgSslMode::Disable).to_url_lossy().as_str());
        let ports = [primary, standby].map(|server| server.options().get_port());
        let (splitting, mut task) = (Arc::<AtomicBool>::default(), JoinSet::new());
        let shared = splitting.clone();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(balance(client, ports, shared.clone()));
            }
        });
        Self { url, splitting, _task: task }
    }

    pub(super) fn split(&self, splitting: bool) {
        self.splitting.store(splitting, Ordering::Relaxed);
    }
}

async fn balance(mut client: TcpStream, ports: [u16; 2], splitting: Arc<AtomicBool>) -> io::Result<()> {
    const ASKS_FOR_PASSWORD: &[u8] = b"R\0\0\0\x08\0\0\0\x03";
    const READY: &[u8] = b"Z\0\0\0\x05I";
    let connect = |port| TcpStream::connect(("127.0.0.1", port));
    let mut servers = [connect(ports[0]).await?, connect(ports[1]).await?];
    servers.iter().chain([&client]).try_for_each(|socket| socket.set_nodelay(true))?;
    let (mut request, mut reply) = (Vec::with_capacity(1 << 16), Vec::with_capacity(1 << 16));
    // The client logs in to both, and hears one.
    for end in [ASKS_FOR_PASSWORD, READY] {
        client.read_buf(&mut request).await?;
        for server in &mut servers {
            server.write_all(&request).await?;
            reply.clear();
            while !reply.ends_with(end) {
                (server.read_buf(&mut reply).await? > 0).ok_or(io::ErrorKind::UnexpectedEof)?;
            }
        }
        client.write_all(&reply).await?;
        request.clear();
    }
    let mut chosen = 0;
    loop {
        request.clear();
        reply.clear();
        tokio::select! {
            read = client.read_buf(&mut request) => {
                (read? > 0).ok_or(io::ErrorKind::UnexpectedEof)?;
                let text = String::from_utf8_lossy(&request);
                if text.contains("ISOLATION LEVEL") {
                    chosen = usize::from(text.contains("READ ONLY") && splitting.load(Ordering::Relaxed));
                }
                servers[chosen].write_all(&request).await?;
            }
            read = servers[chosen].read_buf(&mut reply) => {
                (read? > 0).ok_or(io::ErrorKind::UnexpectedEof)?;
                client.write_all(&reply).await?;
            }
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.script.wait();
    }
}
