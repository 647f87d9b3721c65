//! What only PostgreSQL can get wrong: concurrent writers, a server that goes away, and the SQL function.

mod crashes;
mod failover;
mod gaps;
mod locks;
mod operating;
mod outages;
mod partitions;
mod plans;
mod publishing;
mod sql;
mod sql_options;

use sqlx::{PgTransaction, Postgres};

use crate::support::{Step, eventually};

type World = crate::support::World<Postgres>;

impl World {
    /// Publishes from SQL, which wakes no relay, and leaves the transaction open.
    async fn begin_with(&self, steps: impl IntoIterator<Item = Step>) -> PgTransaction<'static> {
        let (keys, numbers): (Vec<_>, Vec<_>) = steps.into_iter().map(|step| (step.key, step.n)).unzip();
        let mut tx = self.pool.begin().await.unwrap();
        let publish = "SELECT omnibox.publish('steps', 'step', json_build_object('key', key, 'n', n), key)
                       FROM unnest($1, $2) AS step (key, n)";
        sqlx::query(publish).bind(keys).bind(numbers).execute(&mut *tx).await.unwrap();
        tx
    }

    async fn commit(&self, steps: impl IntoIterator<Item = Step>) {
        self.begin_with(steps).await.commit().await.unwrap();
    }

    async fn until_blocked(&self) {
        let blocked = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        eventually!(self.count(blocked).await > 0);
    }

    async fn until_passed(&self, position: i64) {
        eventually!(self.number("position FROM omnibox.relays").await == position);
    }
}
