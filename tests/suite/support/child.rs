//! Starting a process beside mock clusters, whose sockets it must not keep: a broker that is down would be
//! silent instead, or abort the tests because its port is taken.
#![allow(unsafe_code)]

use std::{
    net::TcpStream,
    os::{fd::FromRawFd as _, unix::process::CommandExt as _},
    process::{Child, Command},
    sync::RwLock,
};

/// More than the tests have open at once.
const DESCRIPTORS: i32 = 4096;

/// Shared while a new process still has our sockets.
pub(super) static STARTING: RwLock<()> = RwLock::new(());

pub(crate) fn spawn(command: &mut Command) -> Child {
    // SAFETY: between fork and exec this allocates nothing, and calls only `getsockname` and `close`. Nothing
    // else runs in the child, and what is no TCP socket, or not open, is left alone.
    unsafe {
        command.pre_exec(|| {
            for socket in (3..DESCRIPTORS).map(|descriptor| TcpStream::from_raw_fd(descriptor)) {
                if socket.local_addr().is_err() {
                    std::mem::forget(socket);
                }
            }
            Ok(())
        });
    }
    let _starting = STARTING.read();
    command.spawn().unwrap()
}
