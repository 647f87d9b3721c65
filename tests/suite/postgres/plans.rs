//! Plans that a connection has cached while a table was empty.

use sqlx::{AssertSqlSafe, PgConnection};

use super::World;

const HOLDS: i64 = 20_000;
/// Each way in which a handler's transaction asks whether lanes are held.
const ASK: &str = "SELECT omnibox.is_held(1, gen_random_uuid()), omnibox.held_among(1, ARRAY[gen_random_uuid()]),
    omnibox.mark_ahead(1, gen_random_uuid(), 0, 1, gen_random_uuid(), (date_part('epoch', pg_postmaster_start_time()) * 1e6)::bigint)";

async fn run(connection: &mut PgConnection, sql: impl Into<String>) {
    sqlx::raw_sql(AssertSqlSafe(sql.into())).execute(connection).await.unwrap();
}

async fn holds_read(connection: &mut PgConnection) -> i64 {
    let read = "SELECT sum(pg_stat_get_xact_tuples_returned(name::regclass))::bigint
                FROM unnest(ARRAY['omnibox.holds', 'omnibox.holds_pkey']) AS name";
    sqlx::query_scalar(read).fetch_one(connection).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn asking_about_a_lane_reads_no_other_holds_once_an_outage_has_filled_the_table() {
    for statistics in ["", "VACUUM ANALYZE omnibox.holds"] {
        let world = World::new().await;
        let connection = &mut *world.pool.acquire().await.unwrap();
        run(connection, "INSERT INTO omnibox.queues (role, name) VALUES ('group', 'g')").await;
        run(connection, statistics).await;
        for _ in 0..10 {
            run(connection, ASK).await;
        }
        let fill = format!(
            "INSERT INTO omnibox.holds SELECT 1, gen_random_uuid(), '' FROM generate_series(1, {HOLDS})"
        );
        run(connection, format!("BEGIN; {fill}")).await;
        let before = holds_read(connection).await;
        run(connection, ASK).await;
        let read = holds_read(connection).await - before;
        assert!((1..10).contains(&read), "{read} holds were read");
    }
}
