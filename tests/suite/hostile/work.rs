//! What a service costs its database, counted and not timed.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering::Relaxed},
};

use sqlx::{Pool, Postgres, Sqlite, pool::PoolOptions};

use crate::support::{TestDriver, World, eventually};

pub(super) trait Metered: TestDriver {
    /// SQL for a lane that no other `n` has.
    const LANE_OF_N: &str;
    /// SQL that has a connection report its work at once, so that it is not counted later.
    const REPORT: &str = "";

    /// Lends a pool, and returns the work done through it. Reading a row counts for one at least.
    async fn work(world: &World<Self>, run: impl AsyncFnOnce(Pool<Self>)) -> i64;
}

impl Metered for Postgres {
    const LANE_OF_N: &str = "md5(n::text)::uuid";
    const REPORT: &str = "SELECT pg_stat_force_next_flush()";

    async fn work(world: &World<Self>, run: impl AsyncFnOnce(Pool<Self>)) -> i64 {
        let read = "(SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE schemaname = 'omnibox')
            + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE schemaname = 'omnibox')";
        let before = world.number(read).await;
        let pool =
            Self::pool(&format!("{}&application_name=metered", world.database.url), PoolOptions::new());
        run(pool.clone()).await;
        // A connection reports its counts as it ends.
        pool.close().await;
        let open = "pg_stat_activity WHERE datname = current_database() AND application_name = 'metered'";
        eventually!(world.count(open).await == 0);
        world.number(read).await - before
    }
}

impl Metered for Sqlite {
    const LANE_OF_N: &str = "randomblob(16)";

    async fn work(world: &World<Self>, run: impl AsyncFnOnce(Pool<Self>)) -> i64 {
        let steps = Arc::<AtomicI64>::default();
        let counter = steps.clone();
        let options = PoolOptions::<Self>::new().after_connect(move |connection, _| {
            let counter = counter.clone();
            Box::pin(async move {
                // A scan takes two instructions a row at least.
                let count = move || counter.fetch_add(1, Relaxed) >= 0;
                connection.lock_handle().await?.set_progress_handler(2, count);
                Ok(())
            })
        });
        run(Self::pool(&world.database.url, options)).await;
        steps.load(Relaxed)
    }
}
