//! What every subcommand has: the tables, a place for its answer, and the operator to ask.

use std::{
    io::{ErrorKind, IsTerminal as _, Write as _, stderr, stdin, stdout},
    sync::Mutex,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};
use omnibox::{Admin, Settings, admin::Progress};
use serde::Serialize;

use crate::{database::DatabaseArguments, failure::Failure, text};

/// Work that is done sooner shows no progress.
const QUICK: Duration = Duration::from_millis(500);
/// Between lines of progress, where there is no terminal to draw on.
const LOG_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Console {
    pub database: DatabaseArguments,
    pub settings: Settings,
    json: bool,
    actor: Option<String>,
    bar: ProgressBar,
}

/// The options of a subcommand that destroys something.
#[derive(clap::Args)]
pub(crate) struct Caution {
    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
}

impl Console {
    pub(crate) fn new(
        database: DatabaseArguments,
        json: bool,
        actor: Option<String>,
    ) -> Result<Self, Failure> {
        let style = ProgressStyle::with_template("{msg:9} {wide_bar} {percent:>3}% {elapsed}");
        let bar = ProgressBar::new(1000).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Ok(Self { database, settings: Settings::from_env()?, json, actor, bar })
    }

    pub(crate) async fn admin(&self) -> Result<Admin, Failure> {
        Ok(self.equip(self.database.admin(&self.settings, crate::database::Open::Existing).await?))
    }

    pub(crate) fn equip(&self, admin: Admin) -> Admin {
        let (bar, began, logged) = (self.bar.clone(), Instant::now(), Mutex::new(Instant::now()));
        let admin = admin.on_progress(move |Progress { stage, fraction, .. }| {
            if bar.is_hidden() {
                if let Some(mut logged) = logged.lock().ok().filter(|logged| logged.elapsed() > LOG_EVERY) {
                    tracing::info!(stage, percent = (fraction * 100.0) as u8, "working");
                    *logged = Instant::now();
                }
            } else if began.elapsed() > QUICK {
                if bar.is_finished() {
                    bar.reset();
                }
                bar.set_message(stage);
                bar.set_position((fraction * 1000.0) as u64);
            }
        });
        self.actor.as_deref().map_or(admin.clone(), |actor| admin.acting_as(actor))
    }

    /// Prints one line of JSON, or else the lines of text, in which only their ends can move the cursor.
    pub(crate) fn answer<L: IntoIterator<Item: AsRef<str>>>(
        &self,
        json: impl Serialize,
        lines: impl FnOnce() -> L,
    ) -> Result<(), Failure> {
        self.bar.finish_and_clear();
        let lines: Vec<String> = if self.json {
            vec![text::json(&json)]
        } else {
            lines().into_iter().map(|line| text::safe(line.as_ref())).collect()
        };
        lines.iter().try_for_each(|line| writeln!(stdout(), "{line}")).map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe => Failure::NobodyReads,
            _ => Failure::Io("cannot write the answer", error),
        })
    }

    /// Shows what a question will be about.
    pub(crate) fn preview(&self, caution: &Caution, lines: Vec<String>) {
        if !caution.yes && !self.json {
            self.bar.finish_and_clear();
            lines.iter().for_each(|line| _ = writeln!(stderr(), "{}", text::safe(line)));
        }
    }

    /// Fails unless the operator agrees to this.
    pub(crate) fn confirm(&self, caution: &Caution, plan: &str) -> Result<(), Failure> {
        if caution.yes {
            return Ok(());
        }
        self.bar.finish_and_clear();
        if !(stdin().is_terminal() && stderr().is_terminal()) {
            return Err(Failure::Unconfirmed(format!("this would {plan}: pass --yes to go on")));
        }
        let question =
            dialoguer::Confirm::new().with_prompt(text::safe(&format!("This will {plan}. Go on?")));
        match question.default(false).wait_for_newline(true).interact() {
            Ok(true) => Ok(()),
            _ => Err(Failure::Unconfirmed("nothing was changed".into())),
        }
    }

    /// A command to give the operator, on the same tables.
    pub(crate) fn command<'a>(&'a self, arguments: impl IntoIterator<Item = &'a str>) -> String {
        shell_words::join(["omnibox"].into_iter().chain(arguments).chain(self.database.schema_flag()))
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
