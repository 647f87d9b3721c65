//! The signals that ask a process to stop.

use std::io;

/// Listens from now on, and ends at Ctrl-C or at the SIGTERM that a supervisor sends. Give it to
/// [`Omnibox::run_until`](crate::Omnibox::run_until).
///
/// # Errors
/// If the signals cannot be listened for.
pub fn shutdown_signal() -> io::Result<impl Future<Output = ()> + Send> {
    #[cfg(unix)]
    let signalled = {
        use tokio::signal::unix::{SignalKind, signal};

        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        }
    };
    #[cfg(not(unix))]
    let signalled = tokio::signal::ctrl_c();
    Ok(async move {
        let _ = signalled.await;
        tracing::info!("stopping once the work in flight has finished");
    })
}
