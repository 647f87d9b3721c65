//! Being asked to stop.

use std::io;

/// Listens from now on, and ends at the first SIGINT or SIGTERM.
#[cfg(unix)]
pub(crate) fn stop_requested() -> io::Result<impl Future> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        let signal = tokio::select! {
            _ = interrupt.recv() => "SIGINT",
            _ = terminate.recv() => "SIGTERM",
        };
        tracing::info!(signal, "stopping once the events in flight are acknowledged");
    })
}

#[cfg(not(unix))]
pub(crate) fn stop_requested() -> io::Result<impl Future> {
    Ok(tokio::signal::ctrl_c())
}
