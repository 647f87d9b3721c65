//! Stands between a service and PostgreSQL, so that a test can take the database away from it alone.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard},
};

use sqlx::{ConnectOptions as _, postgres::PgConnectOptions};
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

pub(crate) struct Proxy {
    pub url: String,
    state: Arc<Mutex<State>>,
    _task: JoinSet<()>,
}

/// A point in the transaction that runs a statement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Moment {
    BeforeStatement,
    BeforeCommit,
    /// It has committed, and the reply has not arrived.
    AfterCommit,
    /// The reply has arrived, and the client says something more.
    AfterReply,
}

#[derive(Clone, Copy)]
struct Trap {
    statement: &'static str,
    moment: Moment,
    silences: bool,
}

#[derive(Default)]
struct State {
    server: (String, u16),
    down: bool,
    refused: usize,
    trap: Option<Trap>,
    /// Each connection keeps the two that it found.
    cut: CancellationToken,
    silence: CancellationToken,
}

impl Proxy {
    pub(crate) async fn to(url: &str) -> Self {
        let options: PgConnectOptions = url.parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let own = options.host("127.0.0.1").port(listener.local_addr().unwrap().port()).to_url_lossy();
        let (state, mut task) = (Arc::<Mutex<State>>::default(), JoinSet::new());
        task.spawn(accept(listener, state.clone()));
        let proxy = Self { url: own.into(), state, _task: task };
        proxy.point_at(url);
        proxy
    }

    /// Sends new connections to another server.
    pub(crate) fn point_at(&self, url: &str) {
        let options: PgConnectOptions = url.parse().unwrap();
        self.state().server = (options.get_host().into(), options.get_port());
    }

    /// Going down cuts every connection. Coming up ends a silence, for new connections only.
    pub(crate) fn set_up(&self, up: bool) {
        let mut state = self.state();
        state.down = !up;
        if !up {
            std::mem::take(&mut state.cut).cancel();
        } else if state.silence.is_cancelled() {
            state.silence = CancellationToken::new();
        }
    }

    /// Cuts every connection, and takes new ones.
    pub(crate) fn reset(&self) {
        self.set_up(false);
        self.set_up(true);
    }

    /// Keeps every socket open, and passes nothing on: not even that the other end has closed.
    pub(crate) fn fall_silent(&self) {
        self.state().silence.cancel();
    }

    /// Falls silent at this moment of the next statement that has this text. A prepared statement's text is sent
    /// only once on a connection, unless the URL has `statement-cache-capacity=0`.
    pub(crate) fn fall_silent_at(&self, moment: Moment, statement: &'static str) {
        self.state().trap = Some(Trap { statement, moment, silences: true });
    }

    /// Like [`Self::fall_silent_at`], and cuts that one connection instead.
    pub(crate) fn cut_at(&self, moment: Moment, statement: &'static str) {
        self.state().trap = Some(Trap { statement, moment, silences: false });
    }

    /// Whether that moment has come.
    pub(crate) fn has_struck(&self) -> bool {
        self.state().trap.is_none()
    }

    /// Connections that were turned away.
    pub(crate) fn refused(&self) -> usize {
        self.state().refused
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set_up(false);
    }
}

async fn accept(listener: TcpListener, shared: Arc<Mutex<State>>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let mut state = shared.lock().unwrap();
        if state.down {
            state.refused += 1;
            continue;
        }
        let (address, silence, shared) = (state.server.clone(), state.silence.clone(), shared.clone());
        tokio::spawn(state.cut.clone().run_until_cancelled_owned(async move {
            let Ok(mut server) = TcpStream::connect(address).await else { return };
            silence.run_until_cancelled(carry(&mut client, &mut server, &shared)).await;
            if silence.is_cancelled() {
                std::future::pending().await
            }
        }));
    }
}

/// Until either end closes, or the trap is sprung.
async fn carry(client: &mut TcpStream, server: &mut TcpStream, state: &Mutex<State>) -> io::Result<()> {
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let springs = |moment| {
        let mut state = state.lock().unwrap();
        let sprung = state.trap.take_if(|trap| trap.moment == moment);
        if sprung.is_some_and(|trap| trap.silences) {
            state.silence.cancel();
        }
        sprung.is_some()
    };
    let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let (mut has_run, mut committing) = (false, false);
    loop {
        tokio::select! {
            read = client.read(&mut request) => {
                let request = &request[..read?];
                if request.is_empty() || (std::mem::take(&mut committing) && springs(Moment::AfterReply)) {
                    return Ok(());
                }
                let trap = state.lock().unwrap().trap;
                if let Some(trap) = trap {
                    let text = String::from_utf8_lossy(request);
                    has_run = (has_run || text.contains(trap.statement)) && !text.contains("ROLLBACK");
                    committing = has_run && (text.contains("COMMIT\0") || text.contains("COMMIT;"));
                    if (has_run && springs(Moment::BeforeStatement)) || (committing && springs(Moment::BeforeCommit)) {
                        return Ok(());
                    }
                }
                has_run &= trap.is_some() && !committing;
                server.write_all(request).await?;
            }
            read = server.read(&mut reply) => {
                let reply = &reply[..read?];
                if reply.is_empty() || (committing && springs(Moment::AfterCommit)) {
                    return Ok(());
                }
                client.write_all(reply).await?;
            }
        }
    }
}
