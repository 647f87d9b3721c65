//! `cargo run --example quickstart`

use super::process::{Process, program};

#[tokio::test]
async fn it_needs_no_server_and_checks_its_own_result() {
    let stdout = Process::run(&mut program("examples/quickstart")).await.success().stdout;
    let handled: Vec<_> = stdout.lines().filter_map(|line| line.strip_prefix("handling")).collect();
    let count = |order| handled.iter().filter(|line| line.contains(order)).count();
    assert_eq!(["lamp", "desk", "chair: 8000 USD"].map(count), [0, 1, 1], "{stdout}");
    assert!(stdout.lines().last().unwrap().starts_with("ok:"), "{stdout}");
}
