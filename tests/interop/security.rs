//! TLS and SASL. The mock cluster has neither, so it stands behind `peers/gateway.py`.

use std::{
    fs,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use omnibox::{
    Kafka, Omnibox,
    transport::kafka::{OAuthToken, Sasl, Tls},
};
use tempfile::NamedTempFile;

use crate::{
    World, peer,
    process::{Process, omnibox},
    provided,
    support::{Running, eventually, step},
    world,
};

const PASSWORD: &str = "pass,word=";

fn file(name: &str) -> String {
    format!("{}/{name}", provided("OMNIBOX_TEST_CERTIFICATES"))
}

fn trusting() -> Tls {
    Tls::new().ca_file(file("server.pem"))
}

/// The gateway, and its address.
async fn gateway(world: &World, options: &str) -> (Process, String) {
    let (port, mut command) = (NamedTempFile::new().unwrap(), peer("gateway"));
    command.arg(port.path()).arg(world.broker.servers.rsplit(':').next().unwrap());
    let mut gateway = Process::start(command.args(options.split(' ')).current_dir(file("")));
    gateway.logs("listening").await;
    (gateway, format!("127.0.0.1:{}", fs::read_to_string(port).unwrap()))
}

/// Uses each of our clients: the producer, the group's consumer, and the one that asks about retention.
async fn round_trip(options: &str, secure: impl FnOnce(Kafka) -> Kafka) -> Process {
    let world = world().await;
    let (gateway, address) = gateway(&world, options).await;
    let kafka = secure(Kafka::new(address));
    world.publish([&step("a", 1)]).await;
    let builder = Omnibox::builder(world.pool.clone(), kafka.clone()).relay();
    let _service = Running::start(builder.consume(world.settings(), world.handlers(|_| Ok(())), ())).await;
    eventually!(world.count("effects").await == 1);
    world.admin.prune_marks(&world.group, kafka).await.unwrap();
    gateway
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_with_a_clients_certificate() {
    let tls = trusting().identity(file("client.pem"), file("client.key")).key_password("key-secret");
    round_trip("--tls server --client-ca client.pem", |kafka| kafka.tls(tls)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn plain_over_tls() {
    let secure = |kafka: Kafka| kafka.tls(trusting()).sasl(Sasl::plain("me", PASSWORD));
    round_trip("--tls server --sasl", secure).await.logs("admitted PLAIN").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn scram_with_and_without_tls() {
    let secure = |kafka: Kafka| kafka.sasl(Sasl::scram_sha_256("me", PASSWORD));
    round_trip("--sasl", secure).await.logs("admitted SCRAM-SHA-256").await;
    let secure = |kafka: Kafka| kafka.sasl(Sasl::scram_sha_512("me", PASSWORD)).tls(trusting());
    round_trip("--tls server --sasl", secure).await.logs("admitted SCRAM-SHA-512").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn oauth_outlasts_a_callback_that_panics_or_fails() {
    let calls = Arc::new(AtomicUsize::new(0));
    let sasl = Sasl::oauth_bearer(move || match calls.fetch_add(1, Relaxed) {
        0 => panic!("not yet"),
        1 => Err("not yet".into()),
        _ => Ok(OAuthToken::new("good", Duration::from_secs(600))),
    });
    let secure = |kafka: Kafka| kafka.tls(trusting()).sasl(sasl);
    round_trip("--tls server --sasl", secure).await.logs("admitted OAUTHBEARER").await;
}

fn relay(world: &World, address: &str, variables: &[(&str, &str)]) -> Command {
    let mut command = omnibox(&world.database.url, "relay");
    command.env("OMNIBOX_KAFKA_BROKERS", address);
    command.envs(variables.iter().map(|(name, value)| (format!("OMNIBOX_KAFKA_{name}"), value)));
    command
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_logs_in_with_a_token_from_a_file() {
    let (world, token) = (world().await, NamedTempFile::new().unwrap());
    let (_gateway, address) = gateway(&world, "--tls server --sasl").await;
    fs::write(&token, "good\n").unwrap();
    world.publish([&step("a", 1)]).await;
    let (ca, token) = (file("server.pem"), token.path().to_str().unwrap());
    let variables = [("TLS_CA_FILE", &*ca), ("SASL_MECHANISM", "OAUTHBEARER"), ("SASL_TOKEN_FILE", token)];
    let _relay = Process::start(&mut relay(&world, &address, &variables));
    assert_eq!(world.delivered(1)["a"], [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_password_or_certificate_is_logged_and_loses_nothing() {
    let world = world().await;
    world.publish([&step("a", 1)]).await;
    for (server, ca, password, logged) in [
        ("server", "server.pem", "wrong-secret", "SASL authentication error"),
        ("server", "misnamed.pem", PASSWORD, "certificate verify failed"),
        ("misnamed", "misnamed.pem", PASSWORD, "certificate verify failed"),
        ("server", "server.pem", PASSWORD, ""),
    ] {
        let ((_gateway, address), ca) = (gateway(&world, &format!("--tls {server} --sasl")).await, file(ca));
        let variables = [
            ("TLS_CA_FILE", &*ca),
            ("SASL_MECHANISM", "plain"),
            ("SASL_USERNAME", "me"),
            ("SASL_PASSWORD", password),
        ];
        let mut relay = Process::start(&mut relay(&world, &address, &variables));
        match logged {
            "" => assert_eq!(world.delivered(1)["a"], [1]),
            _ => relay.logs(logged).await,
        }
        assert!(!relay.signal(rustix::process::Signal::TERM).await.stderr.contains(password));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_over_verified_tls() {
    let world = world().await;
    let url = |ca| format!("{}&sslmode=verify-full&sslrootcert={}", world.database.url, file(ca));
    let pool = sqlx::PgPool::connect(&url("server.pem")).await.unwrap();
    let encrypted = sqlx::query_scalar::<_, bool>("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()");
    assert!(encrypted.fetch_one(&pool).await.unwrap());
    world.publish([&step("a", 1)]).await;
    let builder = world.builder_on(pool).relay().consume(world.settings(), world.handlers(|_| Ok(())), ());
    let _service = Running::start(builder).await;
    eventually!(world.count("effects").await == 1);

    Process::run(&mut omnibox(&url("server.pem"), "migrate")).await.success();
    let refused = Process::run(&mut omnibox(&url("misnamed.pem"), "migrate")).await;
    assert!(refused.code == Some(3) && refused.stderr.contains("certificate verify failed"), "{refused:?}");
}
