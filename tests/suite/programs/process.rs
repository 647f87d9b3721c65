//! A program that `scripts/test` has built, as a child process.

use std::{
    env, fs,
    path::Path,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::support::{eventually, spawn};

/// The command on this database, with arguments that hold no spaces.
pub(crate) fn omnibox(database_url: &str, arguments: &str) -> Command {
    let mut command = program("omnibox");
    command.env("DATABASE_URL", database_url).args(arguments.split_whitespace());
    command
}

pub(super) fn program(path: &str) -> Command {
    let built = env::var("OMNIBOX_TEST_PROGRAMS").expect("run the tests with `scripts/test`");
    let found = built.lines().find(|built| Path::new(built).ends_with(path));
    let mut command = Command::new(found.unwrap_or_else(|| panic!("{path} is not among {built}")));
    // A developer's own servers stay out of the tests.
    command.env_remove("DATABASE_URL").env_remove("KAFKA_BROKERS").env_remove("RUST_LOG");
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"OMNIBOX_")) {
        command.env_remove(name);
    }
    command
}

/// Dropping it kills the process.
pub(crate) struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub(crate) struct Ended {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        // Files, because a pipe that nobody reads would stall the process.
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: spawn(command), stdout, stderr }
    }

    pub(crate) async fn run(command: &mut Command) -> Ended {
        Self::start(command).ended().await
    }

    /// Waits for a text on stderr.
    pub(crate) async fn logs(&mut self, text: &str) {
        eventually!({
            let running = self.is_running();
            let found = read(&self.stderr).contains(text);
            assert!(found || running, "it ended without logging {text:?}");
            found
        });
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub(crate) fn log(&self) -> String {
        read(&self.stderr)
    }

    pub(crate) fn send(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) async fn signal(self, signal: Signal) -> Ended {
        self.send(signal);
        self.ended().await
    }

    pub(crate) async fn ended(mut self) -> Ended {
        eventually!(!self.is_running());
        let code = self.child.wait().unwrap().code();
        Ended { code, stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        // Shown only if the test fails.
        eprintln!("--- process {} ---\n{}", self.child.id(), read(&self.stderr));
    }
}

impl Ended {
    #[track_caller]
    pub(crate) fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into()
}
