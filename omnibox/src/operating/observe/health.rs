//! Whether a service is alive, and whether it is ready.

use std::{
    fmt,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use slab::Slab;

use super::{Labels, Metric};

/// A service is not ready once its database has not answered for this long.
const DATABASE_SILENCE: Duration = Duration::from_secs(10);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// A service's liveness and readiness, for its probes. Asking costs no I/O, and an outage of the broker fails neither.
///
/// ```
/// # fn routes(service: &omnibox::Omnibox) -> axum::Router {
/// use axum::{Router, http::StatusCode, routing::get};
///
/// let health = service.health();
/// let live = async move || health.liveness().map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why.to_string()));
/// Router::new().route("/livez", get(live))
/// # }
/// ```
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<Vitals>>);

/// Why a probe fails, in words for an operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unhealthy(String);

#[derive(Default)]
struct Vitals {
    phase: Phase,
    database_answered: Option<Instant>,
    /// What is running, and when it will be overdue.
    duties: Slab<(Arc<str>, Instant)>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Idle,
    Running,
    Stopping,
    Failed(String),
}

impl Health {
    /// Whether the process should be left running.
    ///
    /// # Errors
    /// If a restart of the process is the cure: a background task has ended or has stopped making progress, or a
    /// handler has blocked its thread for longer than its timeout and the lease. An outage does not fail it.
    pub fn liveness(&self) -> Result<(), Unhealthy> {
        let (vitals, now) = (self.0.lock(), Instant::now());
        if let Phase::Failed(why) = &vitals.phase {
            return Err(Unhealthy(why.clone()));
        }
        let overdue = vitals.duties.iter().find(|(_, (_, deadline))| *deadline < now);
        overdue.map_or(Ok(()), |(_, (what, _))| Err(Unhealthy(format!("{what} makes no progress"))))
    }

    /// Whether the service is at work.
    ///
    /// # Errors
    /// Unless the service is alive, is running and is not shutting down, and its database has answered in the
    /// last 10 seconds. A pause does not fail it.
    pub fn readiness(&self) -> Result<(), Unhealthy> {
        self.liveness()?;
        let vitals = self.0.lock();
        Err(Unhealthy(
            match (&vitals.phase, vitals.database_answered) {
                (Phase::Running, Some(at)) if at.elapsed() < DATABASE_SILENCE => return Ok(()),
                (Phase::Running, _) => "the database does not answer",
                (Phase::Stopping, _) => "the service is shutting down",
                _ => "the service is not running",
            }
            .into(),
        ))
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.0.lock().phase = phase;
    }

    pub(crate) fn database_answered(&self) {
        self.0.lock().database_answered = Some(Instant::now());
    }

    /// Something that must end, or [renew](Duty::renew) this, within `allowance`.
    pub(crate) fn duty(&self, what: impl Into<Arc<str>>, allowance: Duration) -> Duty {
        let key = self.0.lock().duties.insert((what.into(), Instant::now() + allowance));
        Duty { health: self.clone(), key, allowance }
    }

    /// Logs and exports the probes' answers until what it returns is dropped. It has a thread of its own, since what
    /// stalls a task may have stalled the whole runtime.
    pub(crate) fn watch(&self, labels: &Labels) -> std::io::Result<impl Drop + use<>> {
        let (health, (guard, dropped)) = (self.clone(), mpsc::channel::<()>());
        let (live, ready) = (Metric::LIVE.gauge(labels), Metric::READY.gauge(labels));
        live.set(1);
        let log = tracing::dispatcher::get_default(Clone::clone);
        let watch = move || {
            let (_log, mut last, mut watching) = (tracing::dispatcher::set_default(&log), Ok(()), true);
            while watching {
                watching = dropped.recv_timeout(WATCH_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout);
                let now = health.liveness();
                live.set(u8::from(now.is_ok()));
                ready.set(u8::from(health.readiness().is_ok()));
                match &now {
                    _ if now == last || !watching => {}
                    Ok(()) => tracing::info!("every task makes progress again"),
                    Err(why) => tracing::error!(why = why.0, "the service is not alive"),
                }
                last = now;
            }
        };
        thread::Builder::new().name("omnibox-watchdog".into()).spawn(watch).map(|_| Box::new(guard))
    }
}

impl fmt::Debug for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Health")
            .field("liveness", &self.liveness())
            .field("readiness", &self.readiness())
            .finish()
    }
}

/// Fails liveness while it is overdue.
pub(crate) struct Duty {
    health: Health,
    key: usize,
    allowance: Duration,
}

impl Duty {
    /// Of a loop whose every wait has a deadline. It outlasts a pool's timeout and several statements'.
    pub(crate) const LOOP: Duration = Duration::from_mins(5);

    pub(crate) fn renew(&self) {
        self.health.0.lock().duties[self.key].1 = Instant::now() + self.allowance;
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        self.health.0.lock().duties.remove(self.key);
    }
}
