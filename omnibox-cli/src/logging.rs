//! Logs go to stderr, filtered by `RUST_LOG`.

use std::io::{IsTerminal as _, Stderr, stderr};

use tracing_subscriber::{
    EnvFilter,
    filter::LevelFilter,
    fmt::{
        SubscriberBuilder,
        format::{DefaultFields, Format, debug_fn},
    },
};

pub(crate) fn start(json: bool) {
    if json { builder().with_ansi(false).json().init() } else { builder().init() }
}

/// Logs only the messages of `work`, for when their fields could hold a secret.
pub(crate) fn without_fields<T>(work: impl FnOnce() -> T) -> T {
    let message_only = debug_fn(|line, field, value| match field.name() {
        "message" => write!(line, "{value:?}"),
        _ => Ok(()),
    });
    tracing::subscriber::with_default(builder().fmt_fields(message_only).finish(), work)
}

fn builder() -> SubscriberBuilder<DefaultFields, Format, EnvFilter, fn() -> Stderr> {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    // A failed write would be reported on stderr too, and that panics once its reader has gone.
    let builder = tracing_subscriber::fmt().log_internal_errors(false);
    builder.with_ansi(colour).with_env_filter(filter).with_writer(stderr as _)
}
