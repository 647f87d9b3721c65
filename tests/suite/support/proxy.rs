//! Stands between a service and PostgreSQL, so that a test can take the database away from it alone.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use sqlx::{ConnectOptions as _, postgres::PgConnectOptions};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

pub(crate) struct Proxy {
    pub url: String,
    up: watch::Sender<bool>,
    refused: Arc<AtomicUsize>,
    _task: JoinSet<()>,
}

impl Proxy {
    pub(crate) async fn to(url: &str) -> Self {
        let options: PgConnectOptions = url.parse().unwrap();
        let server = (options.get_host().to_owned(), options.get_port());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = options.host("127.0.0.1").port(listener.local_addr().unwrap().port()).to_url_lossy().into();
        let (up, refused, mut task) =
            (watch::Sender::new(true), Arc::<AtomicUsize>::default(), JoinSet::new());
        let (is_up, count) = (up.subscribe(), refused.clone());
        task.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (mut is_up, server) = (is_up.clone(), server.clone());
                if !*is_up.borrow() {
                    count.fetch_add(1, SeqCst);
                    continue;
                }
                tokio::spawn(async move {
                    let mut server = TcpStream::connect(server).await.unwrap();
                    client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
                    tokio::select! {
                        biased;
                        _ = is_up.wait_for(|up| !up) => {}
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                    }
                });
            }
        });
        Self { url, up, refused, _task: task }
    }

    /// Going down cuts every connection.
    pub(crate) fn set_up(&self, up: bool) {
        self.up.send_replace(up);
    }

    /// Connections that were turned away.
    pub(crate) fn refused(&self) -> usize {
        self.refused.load(SeqCst)
    }
}
