//! Business transactions that go on in the background, whatever happens to the database.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use sqlx::{PgPool, Postgres, pool::PoolOptions};
use tokio::{sync::Semaphore, task::JoinSet};

use crate::support::{PATIENCE, Step, TestDriver, eventually, step};

const WRITERS: u64 = 4;
/// A transaction locks one account, and publishes on its keys.
const ACCOUNTS: i64 = 100;

pub(crate) struct Traffic {
    shared: Arc<Shared>,
    writers: JoinSet<()>,
}

struct Shared {
    pool: PgPool,
    /// Steps that may still be written, and those of them that are not known to have committed.
    allowed: Semaphore,
    owed: AtomicI64,
    numbers: AtomicI64,
    /// The most steps in a transaction, and the keys of an account.
    size: u32,
    pause: Duration,
}

impl Traffic {
    /// A hundred or two steps a second, until it is stopped.
    pub(crate) fn steady(url: &str) -> Self {
        let traffic = Self::on_demand(url, 1, 3, Duration::from_millis(40));
        traffic.allow(1 << 20);
        traffic
    }

    /// Writes nothing until it is allowed to.
    pub(crate) fn on_demand(url: &str, seed: u64, size: u32, pause: Duration) -> Self {
        let pool = Postgres::pool(url, PoolOptions::new());
        // Tests write lower numbers themselves.
        let (allowed, owed, numbers) = (Semaphore::new(0), 0.into(), 1_000_000.into());
        let shared = Arc::new(Shared { pool, allowed, owed, numbers, size, pause });
        let writers = (0..WRITERS).map(|writer| shared.clone().write(seed.wrapping_add(writer))).collect();
        Self { shared, writers }
    }

    pub(crate) fn allow(&self, steps: usize) {
        self.shared.owed.fetch_add(steps as i64, SeqCst);
        self.shared.allowed.add_permits(steps);
    }

    /// Waits until all that was allowed has committed.
    pub(crate) async fn written(&self) {
        eventually!(self.shared.owed.load(SeqCst) == 0);
    }

    pub(crate) async fn stop(self) {
        self.shared.allowed.close();
        tokio::time::timeout(PATIENCE, self.writers.join_all()).await.unwrap();
    }
}

impl Shared {
    async fn write(self: Arc<Self>, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        while let Ok(first) = self.allowed.acquire().await {
            first.forget();
            let count = 1 + self.allowed.forget_permits(random.u32(..self.size) as usize);
            // After an error it may have committed all the same. The next try has new numbers.
            match self.transaction(&mut random, count).await {
                Ok(true) => _ = self.owed.fetch_sub(count as i64, SeqCst),
                Ok(false) | Err(_) => self.allowed.add_permits(count),
            }
            tokio::time::sleep(self.pause).await;
        }
    }

    /// One in ten rolls back, and one in ten is slow to end, so that the log has gaps.
    async fn transaction(&self, random: &mut fastrand::Rng, count: usize) -> omnibox::Result<bool> {
        let (account, first) = (random.i64(0..ACCOUNTS), self.numbers.fetch_add(count as i64, SeqCst));
        let steps = (first..).take(count).map(|n| step(format!("{account}.{}", random.u32(..self.size)), n));
        let steps = Vec::from_iter(steps);
        let mut tx = self.pool.begin().await?;
        sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(account).execute(&mut *tx).await?;
        Step::write(&mut tx, &steps).await?;
        if random.u8(..10) == 0 {
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        let commits = random.u8(..10) > 0;
        if commits {
            tx.commit().await?
        } else {
            tx.rollback().await?
        }
        Ok(commits)
    }
}
