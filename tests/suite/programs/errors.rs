//! How the command fails: with the real cause, the right exit code, and no password.

use std::process::Command;

use sqlx::{ConnectOptions as _, Postgres, Sqlite, postgres::PgConnectOptions};
use tokio::net::TcpSocket;

use super::process::{Process, omnibox};
use crate::support::{Broker, TestDatabase};

const PASSWORD: &str = "hunter2";

/// Runs with every log on, and returns what it wrote to stderr.
async fn assert_fails(command: &mut Command, code: i32, cause: &str) -> String {
    let ended = Process::run(command.env("RUST_LOG", "trace")).await;
    assert_eq!((ended.code, ended.stdout.as_str()), (Some(code), ""), "{command:?}: {ended:#?}");
    assert!(ended.stderr.contains(cause) && !ended.stderr.contains(PASSWORD), "{command:?}: {ended:#?}");
    ended.stderr
}

/// A port of our own on which nothing listens yet, and its address.
fn reserved_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

#[tokio::test]
async fn a_refused_connection_is_reported_as_such() {
    let (_socket, address) = reserved_port();
    for url in [
        format!("postgres://app:{PASSWORD}@{address}/shop"),
        format!("postgres://app@{address}/shop?password={PASSWORD}"),
        format!("postgres://app@{address}/shop?passwrod={PASSWORD}"),
    ] {
        for subcommand in ["migrate", "relay"] {
            let mut command = omnibox(&url, subcommand);
            let error = assert_fails(command.env("KAFKA_BROKERS", &address), 3, "Connection refused").await;
            assert!(error.contains(&format!("cannot connect to PostgreSQL at {address}")), "{error}");
        }
    }
}

#[tokio::test]
async fn a_server_that_never_answers_is_given_up_on() {
    let (socket, address) = reserved_port();
    let _silent = socket.listen(1).unwrap();
    assert_fails(&mut omnibox(&format!("postgres://app:{PASSWORD}@{address}"), "migrate"), 3, "timed out")
        .await;
}

#[tokio::test]
async fn a_refused_login_is_reported_in_the_servers_words() {
    let database = TestDatabase::<Postgres>::new().await;
    let options: PgConnectOptions = database.url.parse().unwrap();
    // A server that the user names may check no passwords, but it still refuses a role that it lacks.
    let url = options.username("stranger").password(PASSWORD).to_url_lossy();
    assert_fails(&mut omnibox(url.as_str(), "migrate"), 3, "\"stranger\"").await;
}

#[tokio::test]
async fn an_unusable_url_is_explained_and_not_quoted() {
    let (_socket, address) = reserved_port();
    for (url, cause) in [
        (String::new(), "set DATABASE_URL"),
        (format!("mysql://app:{PASSWORD}@{address}/shop"), "must begin with postgres://"),
        (format!("postgres:app:{PASSWORD}@{address}/shop"), "must begin with postgres://"),
        (format!("host=127.0.0.1 password={PASSWORD}"), "must begin with postgres://"),
        (format!("postgres://app:{PASSWORD}@127.0.0.1:port/shop"), "invalid port"),
        (format!("postgres://{address}/{PASSWORD}@{address}/shop"), "percent-encode"),
        (format!("postgres://{address}?{PASSWORD}@{address}/shop"), "percent-encode"),
        ("sqlite::memory:".into(), "must name a file"),
        ("sqlite:".into(), "must name a file"),
    ] {
        assert_fails(&mut omnibox(&url, "migrate"), 2, cause).await;
    }
}

#[tokio::test]
async fn a_wrong_argument_is_explained_and_its_value_not_quoted() {
    let (database, broker) = (TestDatabase::<Sqlite>::new().await, Broker::mocked());
    for (arguments, cause) in [
        ("migarte", "'migarte'"),
        ("postgres://app:hunter2@localhost/shop migrate", "unrecognized subcommand"),
        ("migrate postgres://app:hunter2@localhost/shop", "unexpected argument"),
        ("migrate --database=postgres://app:hunter2@localhost/shop", "'--database'"),
        ("migrate --schema Shop", "cannot name a schema"),
        ("relay -X sasl.password hunter2", "error:"),
        ("relay -X sasl.password:hunter2==", "expected a name, `=` and a value"),
        ("relay -X sasl.passwrod=hunter2", "`sasl.passwrod`"),
        ("relay -X acks=1", "the guarantees rest on it"),
        ("relay --kafka-brokers app:hunter2@localhost", "holds no credentials"),
        ("relay --kafka-brokers=", "no Kafka brokers"),
        ("relay --map-topic orders", "expected a name, `=` and a value"),
        ("relay --map-topic orders=a/b", "topic mapping"),
        ("relay --name=", "needs a name"),
    ] {
        assert_fails(omnibox(&database.url, arguments).env("KAFKA_BROKERS", &broker.servers), 2, cause).await;
    }
    assert_fails(&mut omnibox(&database.url, "relay"), 2, "--kafka-brokers").await;
}

#[tokio::test]
async fn a_relay_creates_neither_tables_nor_a_file() {
    let (database, broker) = (TestDatabase::<Postgres>::new().await, Broker::mocked());
    let relay = format!("relay --kafka-brokers {}", broker.servers);
    assert_fails(&mut omnibox(&database.url, &relay), 4, "run `omnibox migrate`").await;

    let folder = tempfile::tempdir().unwrap();
    assert_fails(omnibox("sqlite:typo.db", &relay).current_dir(&folder), 3, "typo.db").await;
    assert!(!folder.path().join("typo.db").exists());
}

#[tokio::test]
async fn a_failed_migration_gives_the_databases_reason() {
    let database = TestDatabase::<Sqlite>::new().await;
    sqlx::query("CREATE TABLE omnibox_log (other text)").execute(&database.pool).await.unwrap();
    assert_fails(&mut omnibox(&database.url, "migrate"), 1, "omnibox_log already exists").await;
}

#[tokio::test]
async fn help_names_the_variables_and_hides_their_values() {
    for arguments in ["--help", "migrate --help", "relay --help"] {
        let mut command = omnibox(&format!("postgres://app:{PASSWORD}@localhost/shop"), arguments);
        let help = Process::run(command.env("KAFKA_BROKERS", PASSWORD)).await.success().stdout;
        assert!(help.contains("DATABASE_URL") && !help.contains(PASSWORD), "{help}");
    }
}

#[tokio::test]
async fn a_wrong_variable_is_named_before_anything_connects() {
    let (_socket, address) = reserved_port();
    let mut command = omnibox(&format!("postgres://app@{address}/shop"), "migrate");
    assert_fails(command.env("OMNIBOX_KAFKA_PASWORD", PASSWORD), 2, "OMNIBOX_KAFKA_PASWORD is not").await;
}

#[tokio::test]
async fn an_import_is_refused_while_rows_are_unfinished() {
    let database = TestDatabase::<Postgres>::new().await;
    Process::run(omnibox(&database.url, "migrate").env("OMNIBOX_SCHEMA", "new")).await.success();
    let row = "CREATE TABLE old AS SELECT 'py' AS consumer_group, 'failed' AS status";
    sqlx::raw_sql(row).execute(&database.pool).await.unwrap();
    let arguments = "import omni-box --schema new --group rs --consumer-group py --table public.old";
    assert_fails(&mut omnibox(&database.url, arguments), 1, "has 1 failed rows").await;
}
