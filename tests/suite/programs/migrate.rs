//! `omnibox migrate`

use omnibox::Admin;
use sqlx::{Postgres, SqlitePool};

use super::process::{Process, omnibox};
use crate::support::TestDatabase;

/// Six processes race, and one more follows them.
async fn assert_one_of_many_migrates(url: &str) {
    let mut reports = Vec::new();
    for process in [(); 6].map(|()| Process::start(&mut omnibox(url, "migrate"))) {
        reports.push(process.ended().await.success().stdout);
    }
    assert_eq!(reports.iter().filter(|report| report.starts_with("applied ")).count(), 1, "{reports:?}");
    let again = Process::run(&mut omnibox(url, "migrate")).await.success();
    assert_eq!(again.stdout, "nothing to apply; schema `omnibox` is up to date\n");
    assert_eq!(again.stderr, "");
}

#[tokio::test]
async fn postgres_is_migrated_once() {
    let database = TestDatabase::<Postgres>::new().await;
    assert_one_of_many_migrates(&database.url).await;
    assert_eq!(Admin::new(database.pool.clone()).migrate().await.unwrap(), 0);
}

#[tokio::test]
async fn a_missing_sqlite_file_is_created_and_migrated_once() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}", folder.path().join("new.db").display());
    assert_one_of_many_migrates(&url).await;
    assert_eq!(Admin::new(SqlitePool::connect(&url).await.unwrap()).migrate().await.unwrap(), 0);
}

#[tokio::test]
async fn flags_name_the_schema_and_override_the_variable() {
    let database = TestDatabase::<Postgres>::new().await;
    let url = database.url.replacen("postgres:", "postgresql:", 1);
    let mut command = omnibox("unusable", "--schema billing migrate --database-url");
    let report = Process::run(command.arg(url)).await.success().stdout;
    assert!(report.contains("`billing`"), "{report}");
    let schemas =
        sqlx::query_scalar::<_, String>("SELECT schemaname::text FROM pg_tables WHERE tablename = 'log'");
    assert_eq!(schemas.fetch_all(&database.pool).await.unwrap(), ["billing"]);
}
