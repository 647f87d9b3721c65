//! Distance on loopback. It runs on threads, because tokio's timer rounds up to a millisecond.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

/// Reads that may be under way at once, so that a slow reader holds the sender back.
const WINDOW: usize = 64;

/// Takes connections until it is dropped.
pub(super) struct Proxy {
    pub port: u16,
    open: Option<Arc<()>>,
}

impl Proxy {
    pub(super) fn start(server_port: u16, round_trip: Duration) -> io::Result<Self> {
        let (listener, open) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, Arc::new(()));
        let (port, still_open) = (listener.local_addr()?.port(), Arc::downgrade(&open));
        thread::spawn(move || -> io::Result<()> {
            for client in listener.incoming().take_while(|_| still_open.strong_count() > 0) {
                let (client, server) = (client?, TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?);
                // All of the delay is on the answers, which takes half the timers.
                forward(client.try_clone()?, server.try_clone()?, Duration::ZERO)?;
                forward(server, client, round_trip)?;
            }
            Ok(())
        });
        Ok(Self { port, open: Some(open) })
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.open = None;
        // Wakes the listener, which then ends.
        _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

/// One thread reads while the other sleeps, so that delays overlap as they do on a wire.
fn forward(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, under_way) = mpsc::sync_channel(WINDOW);
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, bytes) in under_way {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)?;
        }
        to.shutdown(Shutdown::Write)
    });
    Ok(())
}
