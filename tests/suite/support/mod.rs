//! A database, a broker and a service for each test.

mod apache;
mod broker;
mod child;
mod database;
mod gate;
mod history;
mod mock;
mod proxy;
mod queue;
mod rustc;
mod status;
mod step;
mod tap;
mod world;

use std::time::{Duration, Instant};

pub(crate) use broker::{Broker, Raw, Seen};
pub(crate) use child::spawn;
pub(crate) use database::{TestDatabase, TestDriver};
pub(crate) use gate::{Fault, Gate};
pub(crate) use history::{Findings, Verdict};
pub(crate) use proxy::{Moment, Proxy};
pub(crate) use queue::MemoryQueue;
pub(crate) use rustc::Rustc;
pub(crate) use step::{Step, Stride, keyed, step};
pub(crate) use tap::Tap;
pub(crate) use world::{Running, World, quick_retry};

/// Long enough for a loaded two-core machine. Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Looks grow rarer in a long wait, or they would take the time that others' tests need.
pub(crate) async fn next_look(began: Instant) {
    tokio::time::sleep((began.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(200)))
        .await;
}

/// Waits until a condition holds, and fails the test if it never does.
macro_rules! eventually {
    ($condition:expr) => {{
        let began = std::time::Instant::now();
        while !$condition {
            assert!(began.elapsed() < $crate::support::PATIENCE, "never true: {}", stringify!($condition));
            $crate::support::next_look(began).await;
        }
    }};
}
pub(crate) use eventually;

/// Compiles these files once for each store, beside the `Db` and the `World` that they are to use.
macro_rules! on_each_store {
    ($(mod $file:ident;)*) => {
        $crate::support::on_each_store!(postgres, sqlx::Postgres, $($file)*);
        $crate::support::on_each_store!(sqlite, sqlx::Sqlite, $($file)*);
    };
    ($name:ident, $driver:ty, $($file:ident)*) => {
        #[path = "."]
        mod $name {
            type Db = $driver;
            type World = $crate::support::World<Db>;

            $(mod $file;)*
        }
    };
}
pub(crate) use on_each_store;
