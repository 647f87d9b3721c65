//! TLS and SASL. Each mechanism has a user that no other mechanism knows.

use std::{
    fs,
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
    World, doctor,
    login::{PASSWORD, add_scram_user, listener},
    process::{Process, omnibox},
    provided,
    support::{Running, eventually, step},
    world,
};

/// An unsigned JWT: `{"alg":"none"}` and `{"sub":"oauth","exp":4102444800}`.
const TOKEN: &str = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJvYXV0aCIsImV4cCI6NDEwMjQ0NDgwMH0.";

fn file(name: &str) -> String {
    format!("{}/{name}", provided("OMNIBOX_TEST_CERTIFICATES"))
}

fn trusting() -> Tls {
    Tls::new().ca_file(file("server.pem"))
}

/// Uses each of our clients: the producer, the group's consumer, and those that ask about retention and settings.
async fn round_trip(kafka: Kafka) {
    let world = world().await;
    let kafka = kafka.topic_prefix(&world.broker.prefix);
    world.publish([&step("a", 1)]).await;
    let builder = Omnibox::builder(world.pool.clone(), kafka.clone()).relay();
    let _service = Running::start(builder.consume(world.settings(), world.handlers(|_| Ok(())), ())).await;
    eventually!(world.count("effects").await == 1);
    world.admin.prune_marks(&world.group, kafka.clone()).await.unwrap();
    assert_eq!(doctor(&world, kafka).await, doctor(&world, world.broker.kafka()).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_with_a_clients_certificate() {
    let tls = trusting().identity(file("client.pem"), file("client.key")).key_password("key-secret");
    round_trip(Kafka::new(listener("SSL")).tls(tls)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn plain_over_tls() {
    round_trip(Kafka::new(listener("SASL_SSL")).tls(trusting()).sasl(Sasl::plain("plain", PASSWORD))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn scram_sha_256_without_tls() {
    add_scram_user("scram-256", "SCRAM-SHA-256").await;
    round_trip(Kafka::new(listener("SASL_PLAINTEXT")).sasl(Sasl::scram_sha_256("scram-256", PASSWORD))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn scram_sha_512_over_tls() {
    add_scram_user("scram-512", "SCRAM-SHA-512").await;
    let sasl = Sasl::scram_sha_512("scram-512", PASSWORD);
    round_trip(Kafka::new(listener("SASL_SSL")).sasl(sasl).tls(trusting())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn oauth_outlasts_a_callback_that_panics_or_fails() {
    let calls = Arc::new(AtomicUsize::new(0));
    let sasl = Sasl::oauth_bearer(move || match calls.fetch_add(1, Relaxed) {
        0 => panic!("not yet"),
        1 => Err("not yet".into()),
        _ => Ok(OAuthToken::new(TOKEN, Duration::from_secs(600))),
    });
    round_trip(Kafka::new(listener("SASL_SSL")).tls(trusting()).sasl(sasl)).await;
}

/// The command's relay on this listener, trusting this authority.
fn relay(world: &World, on: &str, ca: &str, variables: &[(&str, &str)]) -> Process {
    let mut command = omnibox(&world.database.url, &format!("relay --topic-prefix {}", world.broker.prefix));
    command.env("OMNIBOX_KAFKA_BROKERS", listener(on)).env("OMNIBOX_KAFKA_TLS_CA_FILE", file(ca));
    command.envs(variables.iter().map(|(name, value)| (format!("OMNIBOX_KAFKA_{name}"), value)));
    Process::start(&mut command)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_logs_in_with_a_token_from_a_file() {
    let (world, token) = (world().await, NamedTempFile::new().unwrap());
    fs::write(&token, format!("{TOKEN}\n")).unwrap();
    world.publish([&step("a", 1)]).await;
    let variables = [("SASL_MECHANISM", "OAUTHBEARER"), ("SASL_TOKEN_FILE", token.path().to_str().unwrap())];
    let _relay = relay(&world, "SASL_SSL", "server.pem", &variables);
    assert_eq!(world.delivered(1)["a"], [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_password_or_certificate_is_logged_and_loses_nothing() {
    let world = world().await;
    world.publish([&step("a", 1)]).await;
    for (on, ca, password, logged) in [
        ("SASL_SSL", "server.pem", "wrong-secret", "SASL authentication error"),
        ("SASL_SSL", "misnamed.pem", PASSWORD, "certificate verify failed"),
        ("MISNAMED", "misnamed.pem", PASSWORD, "certificate verify failed"),
        // This listener wants a client's certificate.
        ("SSL", "server.pem", PASSWORD, "SSL alert"),
        ("SASL_SSL", "server.pem", PASSWORD, ""),
    ] {
        let login = [("SASL_MECHANISM", "plain"), ("SASL_USERNAME", "plain"), ("SASL_PASSWORD", password)];
        let mut relay = relay(&world, on, ca, &login);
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
